from wsms_keras import runtime
runtime.prepare()
from wsms_keras import layers, models
from wsms_keras.zoo import *
from wsms_keras.multistage import *
