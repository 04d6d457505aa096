"""`logical_cores.py CORES FILE` runs a TensorFlow script with logical CPUs as the cores of its `TPUStrategy`."""

import functools
import runpy
import sys

import tensorflow as tf


def resolver(tpu=None):
    if tpu != "local":
        raise ValueError(f"there is no TPU named {tpu}")
    return tpu


@functools.cache  # the collectives of two strategies in one process would clash
def strategy(resolver):
    return tf.distribute.MirroredStrategy(tf.config.list_logical_devices("CPU"))


class TPUStrategy:
    """Keras passes this to `isinstance`, so it must be a class."""

    def __new__(cls, resolver):
        return strategy(resolver)


def pretend(cores):
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * cores)
    tf.config.set_soft_device_placement(False)
    tf.distribute.cluster_resolver.TPUClusterResolver = resolver
    tf.tpu.experimental.initialize_tpu_system = lambda resolver: None
    tf.distribute.TPUStrategy = TPUStrategy


if __name__ == "__main__":
    pretend(int(sys.argv[1]))
    runpy.run_path(sys.argv[2], run_name="__main__")
