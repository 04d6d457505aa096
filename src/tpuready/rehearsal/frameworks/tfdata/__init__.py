"""What a tf.data pipeline tells about itself. It feeds TensorFlow's steps and JAX's alike."""
