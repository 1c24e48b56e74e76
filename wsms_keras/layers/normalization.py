"""Batch normalisation through the fused CPU kernels of oneDNN, or else TensorFlow's own."""

from typing import Any

import keras

from wsms_keras import runtime

# oneDNN vectorises batch normalisation only where a pixel's channels fill whole registers.
# Otherwise it is five times slower, which costs far more than padding does.
CHANNEL_MULTIPLE = {"float32": 8, "bfloat16": 16}
CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative", "BiasAdd", "AvgPool")


@keras.saving.register_keras_serializable("wsms_keras")
class BatchNormalization(keras.layers.BatchNormalization):
    """Keras's layer, with the same arguments, weights and results, but faster on a CPU.

    Anything that the fused kernels do not cover goes to Keras's own code.

    Example:
        >>> y = wk.layers.BatchNormalization()(np.ones((1, 4, 4, 8), "float32"), training=True)
        >>> bool(np.allclose(y, 0, atol=1e-3))
        True
    """

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        if mask is None and self._can_fuse(inputs):
            if training and self.trainable:
                return self._with_batch_statistics(inputs)
            if runtime.on_onednn():
                return self._with_moving_statistics(inputs)
        return super().call(inputs, training=training, mask=mask)

    def _can_fuse(self, inputs: Any) -> bool:
        return (
            runtime.on_tensorflow_cpu()
            and (runtime.on_onednn() or self.compute_dtype == "float32")
            and len(inputs.shape) == 4
            and self.axis in (-1, 3)
            and self.compute_dtype in CHANNEL_MULTIPLE
            and self.variable_dtype == "float32"
            and self.center
            and self.scale
            and not (self.synchronized or self.renorm)
        )

    def _with_batch_statistics(self, inputs: Any) -> Any:
        import tensorflow as tf

        channels = inputs.shape[-1]
        x, gamma, beta = inputs, self.gamma.value, self.beta.value
        if extra := -channels % CHANNEL_MULTIPLE[self.compute_dtype] * runtime.on_onednn():
            x = tf.pad(x, [(0, 0)] * 3 + [(0, extra)])
            gamma, beta = (tf.pad(weight, [(0, extra)]) for weight in (gamma, beta))
        y, mean, variance = tf.compat.v1.nn.fused_batch_norm(x, gamma, beta, epsilon=self.epsilon)
        if extra:
            y = tf.slice(y, [0] * 4, [-1, -1, -1, channels])
            mean, variance = mean[:channels], variance[:channels]

        # The kernel reports the unbiased variance, and Keras tracks the biased one.
        count = tf.cast(tf.reduce_prod(tf.shape(inputs)[:3]), variance.dtype)
        variance = tf.math.multiply_no_nan(variance, (count - 1) / count)
        for moving, batch in (self.moving_mean, mean), (self.moving_variance, variance):
            moving.assign(moving * self.momentum + batch * (1 - self.momentum))
        return y

    def _with_moving_statistics(self, inputs: Any) -> Any:
        import tensorflow as tf

        # After a convolution, TensorFlow merges its own operation into that. The form below must
        # not be used there: before a residual sum it is fused into a kernel that does not exist.
        if not tf.executing_eagerly() and inputs.op.type in CONVOLUTIONS:
            weights = self.gamma, self.beta, self.moving_mean, self.moving_variance
            return tf.compat.v1.nn.fused_batch_norm(
                inputs, *map(tf.convert_to_tensor, weights), self.epsilon, is_training=False
            )[0]
        # As a 1×1 depthwise convolution with a bias, this and the ReLU after it become one pass.
        scale = self.gamma * tf.math.rsqrt(self.moving_variance + self.epsilon)
        kernel = tf.cast(tf.reshape(scale, (1, 1, -1, 1)), inputs.dtype)
        scaled = tf.nn.depthwise_conv2d(inputs, kernel, (1, 1, 1, 1), "VALID")
        return tf.nn.bias_add(scaled, tf.cast(self.beta - self.moving_mean * scale, inputs.dtype))
