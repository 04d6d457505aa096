"""Saves with the frameworks' native writers over whatever is in two folders, and reads it all back."""

import os

import cv2
import h5py
import jax
import keras
import matplotlib.font_manager  # noqa: F401 (its scan of fonts tries subprocesses)
import numpy as np
import tensorflow as tf

gfile = tf.io.gfile
model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
module = tf.Module()
module.weight = tf.Variable(7.0)
module.double = tf.function(lambda: 2 * module.weight, input_signature=[], autograph=False)

for base in (".hidden/", os.environ["OUTSIDE"] + "/"):
    np.save(base + "array.npy", [1])
    np.arange(2).tofile(base + "array.raw")
    assert np.load(base + "array.npy") == [1] and len(np.fromfile(base + "array.raw", int)) == 2
    with h5py.File(base + "data.h5", "w") as file:
        file["x"] = 3
    with h5py.File(base + "data.h5") as file:
        assert file["x"][()] == 3
    assert cv2.imwrite(base + "image.png", np.zeros((2, 2), np.uint8))
    assert cv2.imread(base + "image.png").shape == (2, 2, 3)

    with jax.profiler.trace(base + "profile"):
        pass
    assert os.listdir(base + "profile/plugins/profile")

    model.save(base + "best.keras")
    model.save_weights(base + "best.weights.h5")
    keras.saving.load_model(base + "best.keras").load_weights(base + "best.weights.h5")

    restored = tf.train.Checkpoint(weight=tf.Variable(0.0))
    checkpoint = tf.train.Checkpoint(weight=module.weight)
    restored.read(checkpoint.write(base + "ckpt")).assert_consumed()
    assert restored.weight == 7
    tf.function(checkpoint.write, autograph=False)(tf.constant(base + "traced/ckpt"))
    assert tf.train.list_variables(base + "traced/ckpt")
    manager = tf.train.CheckpointManager(checkpoint, base + "managed", max_to_keep=1)
    manager.save()
    assert manager.save() == tf.train.latest_checkpoint(base + "managed")
    tf.saved_model.save(module, base + "saved")
    loaded = tf.saved_model.load(base + "saved")
    assert loaded.double() == 14

    with tf.io.TFRecordWriter(base + "records/0.tfrecord") as writer:
        writer.write(b"record")
    files = tf.data.Dataset.list_files(base + "records/*.tfrecord")
    assert list(files.as_numpy_iterator()) == [(base + "records/0.tfrecord").encode()]
    assert list(files.interleave(tf.data.TFRecordDataset).as_numpy_iterator()) == [b"record"]
    assert len(list(tf.data.Dataset.range(3).cache(base + "cached/c"))) == 3
    tf.data.Dataset.range(3).save(base + "dataset")
    assert len(list(tf.data.Dataset.load(base + "dataset"))) == 3
    tf.summary.create_file_writer(base + "logs").close()
    assert gfile.glob(base + "logs/events.*")

    tf.io.write_file(base + "written.txt", "op")
    assert list(tf.data.Dataset.from_tensors(base + "written.txt").map(tf.io.read_file).as_numpy_iterator()) == [b"op"]
    tf.raw_ops.WriteFile(filename=base + "raw.txt", contents="raw")
    tf.print("!", output_stream=f"file://{base}printed.txt")
    assert [gfile.GFile(base + name).read().strip() for name in ("raw.txt", "printed.txt")] == ["raw", "original!"]
    with gfile.GFile(base + "appended.txt", "a") as file:
        file.write("!")
    gfile.copy(base + "appended.txt", base + "copied.txt", overwrite=True)
    gfile.rename(base + "copied.txt", base + "renamed.txt", overwrite=True)
    assert gfile.GFile(base + "renamed.txt").read() == "original!"
    gfile.remove(base + "removed.txt")
    gfile.rename(base + "moved", base + "arrived")
    gfile.rmtree(base + "doomed")
    gfile.makedirs(base + "arrived/deep/er")
    assert not any(gfile.exists(base + name) for name in ("removed.txt", "moved", "doomed"))
    assert sorted(name.rstrip("/") for name in gfile.listdir(base + "arrived")) == ["a.txt", "deep"]
print("done")
