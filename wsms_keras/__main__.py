from wsms_keras.cli import main

main()
