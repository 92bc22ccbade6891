"""The libraries that run networks: Keras on TensorFlow to train, and LiteRT to forecast."""
