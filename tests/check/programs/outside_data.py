"""A notebook from a notebook service, whose data is not on this machine. Its asserts hold for the real data too."""

import re

import keras
import numpy as np
import tensorflow as tf
from google.colab import auth
from kaggle_datasets import KaggleDatasets

auth.authenticate_user()
strategy = tf.distribute.TPUStrategy(tf.distribute.cluster_resolver.TPUClusterResolver("local"))

# %% records with encoded images, counted by their files' names
files = tf.io.gfile.glob(KaggleDatasets().get_gcs_path("petals") + "/jpeg-24x24/train/*.tfrec")
count = sum(int(re.search(r"-(\d+)\.", name)[1]) for name in files)


def parse(record):
    spec = {"image": tf.io.FixedLenFeature([], tf.string), "class": tf.io.FixedLenFeature([], tf.int64)}
    example = tf.io.parse_single_example(record, spec)
    return tf.reshape(tf.io.decode_jpeg(example["image"], 3), (24, 24, 3)) / 255, example["class"]


petals = tf.data.TFRecordDataset(files).map(parse)
assert sum(len(labels) for _, labels in petals.batch(512)) == count
with strategy.scope():
    model = keras.Sequential([keras.Input((24, 24, 3)), keras.layers.Flatten(), keras.layers.Dense(7, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    model.load_weights("gs://somewhere/start.weights.h5")
model.fit(petals.shuffle(100_000).batch(32, drop_remainder=True), epochs=40, steps_per_epoch=9000, verbose=0)

# %% a bucket that the program writes to, and reads back
tf.io.gfile.makedirs("gs://results/run")
tf.io.write_file("gs://results/run/note.txt", "kept")
assert tf.io.gfile.glob("gs://results/run/*.txt") == ["gs://results/run/note.txt"]

# %% a bucket that --map serves
with tf.io.gfile.GFile("gs://sample/labels.txt") as file:
    assert file.read() == "real"

# %% raw bytes and lists, parsed a batch at a time
spec = {"wave": tf.io.FixedLenFeature([], tf.string), "ids": tf.io.VarLenFeature(tf.int64)}
parsed = tf.data.TFRecordDataset("gs://audio/a.tfrecord").batch(2).map(lambda each: tf.io.parse_example(each, spec))
waves = parsed.map(lambda each: tf.reshape(tf.io.decode_raw(each["wave"], tf.float32), (2, 50, 3)))
assert np.isfinite(next(iter(waves))).all()

# %% fixed-length records, and image files
assert len(next(iter(tf.data.FixedLengthRecordDataset("gs://digits/images", 784, header_bytes=16))).numpy()) == 784
photos = tf.data.Dataset.list_files("gs://photos/*/*.jpg").map(lambda name: tf.io.decode_jpeg(tf.io.read_file(name)))
assert next(iter(photos)).shape[-1] == 3

# %% Keras's data sets
assert keras.datasets.boston_housing.load_data()[0][0].shape[1] == 13  # Keras knows the real file's hash
(digits, labels), (_, held_out) = keras.datasets.fashion_mnist.load_data()
assert (digits.shape, digits.dtype, set(labels), len(held_out)) == ((60_000, 28, 28), "uint8", set(range(10)), 10_000)

# %% tfds
import tensorflow_datasets as tfds  # noqa: E402

cifar, info = tfds.load("cifar10", split="train[:10%]", as_supervised=True, with_info=True)
assert (len(cifar), cifar.element_spec[0].shape, info.features["label"].num_classes) == (5000, (32, 32, 3), 10)

# %% a set that the catalogue lacks, whose large batches are not prepared ahead
faces = tfds.load("faces512", split="train").map(lambda each: each["image"]).batch(64)
assert faces.element_spec.shape[1:] == (512, 512, 3)
assert faces.prefetch(tf.data.AUTOTUNE).options().autotune.enabled is False

# %% a logger that needs TensorBoard
from flax.metrics import tensorboard  # noqa: E402

writer = tensorboard.SummaryWriter("logs")
writer.hparams({"rate": 0.1})
writer.scalar("loss", 1.0, 0)

# %% a recording cannot be made up
with open("/kaggle/input/petals/train.wav") as file:
    rows = file.readlines()
