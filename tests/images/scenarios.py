"""Uses of ImageDataGenerator. As a script, runs them on the original: scenarios.py FOLDER RESULTS."""

import contextlib
import io
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from images.pictures import photos, save, smooth
from PIL import Image, features

ATTRIBUTES = ["n", "samples", "class_indices", "classes", "labels", "filenames", "filepaths", "num_classes"]
ATTRIBUTES += ["image_shape", "target_size", "class_mode", "batch_size", "batch_index", "total_batches_seen"]
ATTRIBUTES += ["index_array", "sample_weight", "split", "dtype", "x", "y", "color_mode", "subset"]
X = np.stack([smooth(seed, 12, 12) for seed in range(10)])
Y = np.arange(10) % 2
TABLE = pd.DataFrame(
    {
        "filename": ["cat/1.jpg", "Dog/2.jpg", "gone.jpg", "cat/2.png", "cat/notes.txt", "Dog/1.tif", "cat/z.jpg"],
        "class": ["b", "a", "z", "c", "z", "a", "b"],
        "pair": list("xyxyxyx"),
        "tags": [["a", "b"], ["b"], "a", ("c", "a"), "a", "c", []],
        "age": np.arange(7) * 1.5,
        "legs": np.arange(7),
    },
    index=[3, 3, 1, 0, 9, 8, 7],
)


def make_files(root):
    photos(root / "photos")
    grey, exif = smooth()[..., 0], Image.Exif()
    exif[0x0112] = 6
    save(root / "odd/a/turned.jpg", smooth(), exif=exif)
    save(root / "odd/a/sixteen.png", grey * np.uint16(257))
    save(root / "odd/a/palette.png", Image.fromarray(smooth()).quantize(16), transparency=bytes(range(0, 256, 16)))
    save(root / "odd/a/alpha.png", smooth(channels=4))
    save(root / "odd/a/left-out.webp", smooth())
    save(root / "odd/b/cmyk.jpg", Image.fromarray(smooth()).convert("CMYK"))
    save(root / "odd/b/grey.jpg", grey)
    save(root / "odd/b/one-bit.png", grey > 127)
    save(root / "odd/b/really-gif.png", smooth(), format="GIF")
    save(root / "odd/b/grey-alpha.png", smooth(channels=2))
    save(root / "odd/b/twelve-bits.png", grey * np.uint16(16))
    if "avif" in features.get_supported_modules():
        save(root / "odd/b/really-avif.jpg", smooth(), format="AVIF")
    for name in ("train/wrapper/a", "train/wrapper/b", "test/a", "test/b"):
        save(root / "split" / name / "same.png", smooth())
    save(root / "odd/.ipynb_checkpoints/copy.png", smooth())


def observe(make):
    """Read an iterator in every way, and return all that it showed."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        flow = make()
    batches = [flow[index] for index in reversed(range(len(flow)))]
    flow.on_epoch_end()
    batches += [flow[index] for index in range(len(flow))]
    batches += [next(flow) for _ in range(len(flow) + 1)]
    flow.reset()
    batches.append(flow.next())
    attributes = {name: getattr(flow, name) for name in ATTRIBUTES if hasattr(flow, name)}
    return {"printed": printed.getvalue(), "length": len(flow), "batches": batches, **attributes}


def directory(settings=None, folder="photos", **options):
    options = {"target_size": (16, 16), "batch_size": 4, "seed": 3} | options
    return lambda kind, root: observe(lambda: kind(**settings or {}).flow_from_directory(root / folder, **options))


def table(settings=None, **options):
    options = {"target_size": (9, 7), "batch_size": 2, "seed": 0} | options
    return lambda kind, root: observe(
        lambda: kind(**settings or {}).flow_from_dataframe(TABLE, str(root / "photos"), **options)
    )


def arrays(settings=None, x=X, y=Y, fit=None, **options):
    def run(kind, root):
        generator = kind(**settings or {})
        if fit is not None:
            generator.fit(x, **fit)
        statistics = {name: getattr(generator, name) for name in ("mean", "std", "zca_whitening_matrix")}
        return statistics | observe(lambda: generator.flow(x, y, 4, seed=1, **options))

    return run


def unseeded(kind, root):
    np.random.seed(5)
    return next(kind().flow(X, np.arange(10)))


def by_hand(kind, root):
    generator = kind(rotation_range=20, shear_range=5, zoom_range=0.3, horizontal_flip=True, channel_shift_range=9)
    image, shift = X[0].astype(np.float32), {"tx": 2, "ty": -3, "theta": 10}
    drawn = generator.get_random_transform(image.shape, seed=2)
    return drawn, generator.random_transform(image, seed=4), generator.apply_transform(image, shift)


def shifts(limit):
    """Compare shifts with the axes swapped, which is the original's fault."""

    def run(kind, root):
        generator = kind(height_shift_range=limit, width_shift_range=limit, rotation_range=9)
        drawn = [generator.get_random_transform((20, 20, 3), seed) for seed in range(8)]
        names = ("ty", "tx", "theta") if "tpuready" in kind.__module__ else ("tx", "ty", "theta")
        return [[one[name] for name in names] for one in drawn]

    return run


def changed(change, source):
    """Read a batch, so that others are prefetched, then change the iterator as programs do, and read on."""

    def run(kind, root):
        generator, options = kind(horizontal_flip=True), {"batch_size": 2, "seed": 1}
        if source == "arrays":
            flow = generator.flow(X.astype(np.float32), Y.copy(), **options)
        elif source == "table":
            columns = {"y_col": "legs", "weight_col": "age", "class_mode": "raw"}
            flow = generator.flow_from_dataframe(TABLE, str(root / "photos"), target_size=(6, 6), **columns, **options)
        else:
            flow = generator.flow_from_directory(root / "photos", (6, 6), class_mode="sparse", **options)
        return next(flow), change(flow), next(flow), next(flow), observe(lambda: flow)

    return run


def reverse_in_place(flow):
    flow.x[:], flow.y[:] = flow.x[::-1].copy(), flow.y[::-1].copy()


def add_files(flow):
    flow._filepaths = [*flow.filepaths, flow.filepaths[0].replace("photos/Dog/1.tif", "odd/b/grey.jpg")]
    flow.classes, flow.n = np.append(flow.classes, 2), flow.n + 1


def negate_batches(flow):
    make = flow._get_batches_of_transformed_samples
    flow._get_batches_of_transformed_samples = lambda rows: (-make(rows)[0], rows)


def setting(**values):
    return lambda flow: vars(flow).update(values)


CHANGES = {
    "x replaced": (setting(x=X[::-1, :8] // 2), "arrays"),
    "x changed in place": (reverse_in_place, "arrays"),
    "files reordered": (lambda flow: flow.filepaths.reverse(), "directory"),
    "files added": (add_files, "directory"),
    "classes replaced": (setting(classes=np.arange(11)), "directory"),
    "targets replaced": (setting(_targets=np.arange(5) * 7, _sample_weight=np.arange(5.0)), "table"),
    "size changed": (setting(target_size=(4, 9), image_shape=(4, 9, 1), color_mode="grayscale"), "directory"),
    "interpolation changed": (setting(interpolation="bicubic", keep_aspect_ratio=True), "directory"),
    "batches by hand": (lambda flow: flow._get_batches_of_transformed_samples(next(flow.index_generator)), "directory"),
    "examples by hand": (lambda flow: flow._get_batches_of_transformed_samples([3, 3, 0]), "arrays"),
    "batches replaced": (negate_batches, "directory"),
    "order replaced": (lambda flow: setattr(flow, "_set_index_array", lambda: None), "arrays"),
}
HALF = {"validation_split": 0.45}
MOVES = {"rotation_range": 40, "shear_range": 15, "zoom_range": (0.7, 1.4), "horizontal_flip": 1, "vertical_flip": 1}
FIRST = {"data_format": "channels_first"}
EXACT = {
    "defaults": directory(target_size=(256, 256), batch_size=32),
    "rescaled": directory({"rescale": 1 / 255}, target_size=(13, 21), shuffle=False),
    "rescaled by a float64": directory({"rescale": np.float64(1 / 255)}),
    "flips": directory({"horizontal_flip": True, "vertical_flip": True}, target_size=(9, 14)),
    "channels first": directory(FIRST, target_size=(9, 14)),
    "chosen classes": directory(classes=["cat", "Dog"], class_mode="binary"),
    "flat folder": directory(folder="photos/cat", classes=["."], class_mode=None),
    "preprocessing": directory({"preprocessing_function": lambda x: x[..., ::-1] - 7, "rescale": 0.5}),
    **{f"dtype {dtype}": directory({"dtype": dtype, "rescale": 0.3}) for dtype in ("float16", "float64", "uint8")},
    **{f"directory {subset}": directory(HALF, subset=subset) for subset in ("training", "validation")},
    **{f"directory {mode}": directory(class_mode=mode) for mode in ("sparse", "input", None)},
    **{f"photos in {mode}": directory(color_mode=mode) for mode in ("grayscale", "rgba")},
    **{f"odd files in {mode}": directory(folder="odd", color_mode=mode) for mode in ("rgb", "grayscale", "rgba")},
    **{name: directory(interpolation=name) for name in ("bilinear", "bicubic", "lanczos", "box", "hamming")},
    **{f"cropped {name}": directory(keep_aspect_ratio=True, interpolation=name) for name in ("nearest", "bilinear")},
    "empty subset": lambda kind, root: next(kind().flow_from_directory(root / "photos", subset="validation")),
    "table": table(),
    "table with weights": table(weight_col="age", class_mode="sparse"),
    "table binary": table(y_col="pair", class_mode="binary", classes=["y", "x"]),
    "table with some classes": table(classes=["c", "b"]),
    "table of tags": table(y_col="tags"),
    "table of some tags": table(y_col="tags", classes=["c", "b"]),
    "table raw": table(y_col=["age", "legs"], class_mode="raw"),
    "table of outputs": table(y_col=["age", "legs"], class_mode="multi_output"),
    "table without targets": table(y_col=None, class_mode=None),
    **{f"table {subset}": table(HALF, subset=subset) for subset in ("training", "validation")},
    "arrays": arrays(sample_weight=np.arange(10.0)),
    "arrays without labels": arrays(y=None, shuffle=False),
    "arrays with more inputs": arrays(x=(X, [Y * 2, Y * 3])),
    **{f"arrays {subset}": arrays(HALF, subset=subset) for subset in ("training", "validation")},
    "unseeded": unseeded,
    "table raw by an Index": table(y_col=TABLE.columns[4:], class_mode="raw"),
    "table raw by an array": table(y_col=np.array(["legs"]), class_mode="raw"),
    "unused fill": directory({"fill_mode": None, "horizontal_flip": True, "interpolation_order": 3}),
    **{f"{name} as classes": directory(folder=name) for name in ("split", "split/train")},
    **{name: changed(*change) for name, change in CHANGES.items()},
}
# Each with the largest difference allowed, in the pixels' own unit.
CLOSE = {
    **{f"moves, {fill}": (directory(MOVES | {"fill_mode": fill}), 0.6) for fill in ("nearest", "reflect", "mirror")},
    "moves on arrays": (arrays(MOVES), 0.01),
    "moves, channels first": (arrays(MOVES | FIRST, x=X.transpose(0, 3, 1, 2)), 0.01),
    "moves on six channels": (arrays(MOVES, x=np.concatenate([X, X // 2], axis=3)), 0.01),
    "moves on integers": (arrays(MOVES | {"dtype": "int32"}), 1),
    **{f"order {order}": (arrays(MOVES | {"interpolation_order": order}), 0.01) for order in (0, 3)},
    "channel shift": (directory({"channel_shift_range": 50}), 0.001),
    "brightness": (directory({"brightness_range": (0.5, 1.5)}, color_mode="rgba"), 1),
    "brightness outside 0 to 255": (arrays({"brightness_range": (0.5, 1.5)}, x=X - 128.0), 2.5),
    "samplewise": (directory({"samplewise_std_normalization": True}), 1e-5),
    "featurewise": (arrays({"featurewise_std_normalization": True, "rescale": 0.1}, fit={}), 1e-5),
    "fit on moves": (arrays(MOVES | {"featurewise_center": True}, fit={"augment": True, "rounds": 2, "seed": 1}), 0.01),
    "whitening": (arrays({"zca_whitening": True, "zca_epsilon": 0.1}, fit={}), 1e-3),
    "by hand": (by_hand, 0.01),
    **{f"shift {limit}": (shifts(limit), 1e-9) for limit in (0.2, 3.0, 4, [-1, 5], [0.1, 0.3])},
}
SCENARIOS = {name: (run, 0) for name, run in EXACT.items()} | CLOSE

if __name__ == "__main__":
    from tf_keras.preprocessing.image import ImageDataGenerator

    results = {name: run(ImageDataGenerator, Path(sys.argv[1])) for name, (run, _) in SCENARIOS.items()}
    Path(sys.argv[2]).write_bytes(pickle.dumps(results))
