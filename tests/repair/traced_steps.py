"""Prints what the dataflow makes of small steps, as JSON: each result's form, and the kinds of mixing in it."""

import json

import keras
import tensorflow as tf

from tpuready.rehearsal.frameworks.tensorflow.trials import dataflow

weights = tf.Variable(tf.ones((4, 4)))


def gradient(x, function=tf.square):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(function(x @ weights))
    return tape.gradient(loss, weights)


def through(layer, shape):
    layer.build((None, *shape))
    return lambda x: gradient(x, lambda h: layer(tf.reshape(tf.tile(h, (1, 4)), (-1, *shape)), training=True))


STEPS = {
    "rows": lambda x: tf.nn.softmax(x * 2),
    "weights": lambda x: tf.nn.l2_loss(weights),
    "sum": tf.reduce_sum,
    "mean": lambda x: tf.reduce_mean(x) * 100 + tf.reduce_sum(weights),
    "sum by its rows": lambda x: tf.reduce_sum(x) / tf.cast(tf.shape(x)[0], x.dtype),
    "sum by a core's rows": lambda x: tf.reduce_sum(x) / 4,
    "sum by the batch": lambda x: tf.reduce_sum(x) / 32,
    "largest": tf.reduce_max,
    "root": lambda x: tf.sqrt(tf.reduce_mean(x)),
    "ratio": lambda x: tf.reduce_sum(x * x) / tf.reduce_sum(x),
    "centred": lambda x: x - tf.reduce_mean(x, 0),
    "pairs": lambda x: tf.matmul(x, x, transpose_b=True),
    "reversed": lambda x: x + x[::-1],
    "rolled": lambda x: tf.roll(x, 1, 0),
    "rolled within rows": lambda x: tf.roll(x, 1, 1),
    "shuffled": tf.random.shuffle,
    "chosen": lambda x: tf.reduce_mean(tf.boolean_mask(x, x[:, 0] > 0)),
    "first row": lambda x: x[0],
    "noise for each row": lambda x: x + tf.random.normal(tf.shape(x)),
    "noise for the batch": lambda x: x * tf.random.uniform(()),
    "in a function": tf.function(lambda x: tf.abs(tf.reduce_sum(x))),
    "in a branch": lambda x: tf.cond(weights[0, 0] > 5, lambda: tf.sqrt(tf.reduce_sum(x)), lambda: tf.reduce_sum(x)),
    "gradient": gradient,
    "clipped": lambda x: tf.clip_by_norm(gradient(x), 1e9),
    "convolution": through(keras.layers.Conv1D(2, 2), (4, 4)),
    "recurrence": through(keras.layers.LSTM(2), (4, 4)),
    "layer norm": through(keras.layers.LayerNormalization(), (16,)),
    "dropout": through(keras.layers.Dropout(0.5), (16,)),
    "batch norm": through(keras.layers.BatchNormalization(), (16,)),
}


def followed(step):
    graph = tf.function(step).get_concrete_function(tf.TensorSpec((dataflow._ROWS, 4))).graph
    [result] = dataflow._Walk(real_rows=4).through(graph, [dataflow._Value("rows")])
    return result.form, sorted({each.kind for each in dataflow._described(result.mixed_by)})


print(json.dumps({name: followed(step) for name, step in STEPS.items()}))
