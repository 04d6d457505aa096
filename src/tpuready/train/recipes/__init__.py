"""Ready-made training runs on a folder of images: a classifier, an autoencoder, a VAE and a GAN."""
