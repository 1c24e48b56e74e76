# MODEL_DIR=/absolute/path/of/the/export docker compose up
services:
  serving:
    # The release of tensorflow-serving-api that the warm-up requests and the clients are tested with.
    image: tensorflow/serving:${TF_SERVING_VERSION:-2.21.0}
    platform: linux/amd64
    command:
      - --model_config_file=${MODEL_DIR:?give the absolute path of the exported folder}/models.config
      - --model_config_file_poll_wait_seconds=10
    # TF Serving has no authentication, so only this machine may reach it.
    ports:
      - 127.0.0.1:8500:8500 # gRPC
      - 127.0.0.1:8501:8501 # REST
    # At the same path as outside, which is the one that models.config names.
    volumes:
      - type: bind
        source: ${MODEL_DIR}
        target: ${MODEL_DIR}
        read_only: true
    restart: unless-stopped
