"""What to do about an import that is missing.

Anyone can publish a package under any free name, so a name is advised only if it stands in this file.
"""

import sys

# Modules whose package has the same name, with `-` for `_`.
_SAME_NAME = """
    accelerate albumentations aqtp array_record catboost chex click clu cloudpickle comet_ml datasets diffusers distrax
    efficientnet einops equinox etils fire flax fsspec gcsfs gdown grain gym gymnasium h5py huggingface_hub imageio
    immutabledict ipywidgets jax jaxlib jaxtyping joblib jraph kaggle kagglehub keras keras_hub keras_tuner librosa
    lightgbm livelossplot lxml matplotlib ml_collections ml_dtypes mlflow natsort networkx nibabel nltk numba numpy
    numpyro omegaconf openpyxl optax optuna pandas plotly polars psutil pyarrow pycocotools pydantic pydicom pydot
    pytest regex requests rich safetensors scipy seaborn segmentation_models sentencepiece six soundfile spacy
    statsmodels sympy tabulate tensorboard tensorboardX tensorflow_datasets tensorflow_hub tensorflow_io
    tensorflow_probability tensorflow_recommenders tensorflow_text tensorstore termcolor tifffile tiktoken timm
    tokenizers toml torch torchaudio torchvision tqdm transformers treescope typer typing_extensions tyro wandb
    wordcloud xarray xgboost zarr
"""
_PACKAGES = {
    **{module: module.replace("_", "-") for module in _SAME_NAME.split()},
    "tensorflow": "tensorflow tf_keras",
    "absl": "absl-py",
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "classification_models": "image-classifiers",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "distutils": "setuptools",
    "dotenv": "python-dotenv",
    "gin": "gin-config",
    "git": "GitPython",
    "google.auth": "google-auth",
    "google.cloud.aiplatform": "google-cloud-aiplatform",
    "google.cloud.bigquery": "google-cloud-bigquery",
    "google.cloud.logging": "google-cloud-logging",
    "google.cloud.storage": "google-cloud-storage",
    "google.oauth2": "google-auth",
    "google.protobuf": "protobuf",
    "googleapiclient": "google-api-python-client",
    "haiku": "dm-haiku",
    "hydra": "hydra-core",
    "imblearn": "imbalanced-learn",
    "IPython": "ipython",
    "iterstrat": "iterative-stratification",
    "kerastuner": "keras-tuner",
    "official": "tf-models-official",
    "orbax": "orbax-checkpoint",
    "orbax.export": "orbax-export",
    "PIL": "pillow",
    "pkg_resources": '"setuptools<81"',
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "sonnet": "dm-sonnet",
    "tensorflow_models": "tf-models-official",
    "tree": "dm-tree",
    "umap": "umap-learn",
    "yaml": "pyyaml",
}
# Installing one of these fails, or pulls in a TensorFlow or Keras that is too old. The value says what replaces it.
_RETIRED = {
    "tensorflow_addons": (
        "Keras has most of it, such as keras.optimizers.AdamW and Lamb, keras.metrics.F1Score, "
        "keras.losses.BinaryFocalCrossentropy, keras.layers.GroupNormalization and keras.layers.RandomRotation"
    ),
    "cloud_tpu_client": "it set the version of a TPU Node, and a TPU VM needs no such step, so delete those lines",
    "keras_applications": "use keras.applications",
    "keras_contrib": "use the layers, losses and optimizers of Keras itself",
    "keras_core": "it became Keras 3, so write `import keras`",
    "keras_cv": "its models are in keras_hub (`pip install keras-hub`), and its augmentations in keras.layers",
    "keras_nlp": "it was renamed keras_hub (`pip install keras-hub`)",
    "keras_preprocessing": "use keras.utils, or tensorflow.keras.preprocessing",
    "tensorflow_estimator": "build the model with Keras, and train it with `fit`",
    "tensorflow_gcs_config": "a TPU VM reads a bucket with its own credentials, so delete those lines",
    "tflearn": "build the model with Keras",
    "imp": "use importlib",
}


def advice(module: str) -> str:
    """Say how to get a module that cannot be imported."""
    parts = module.split(".")
    if replacement := _RETIRED.get(parts[0]):
        return f"{parts[0]} is retired, so do not install it; {replacement}"
    if parts[0] == "tf_keras":
        # Its newest release would install another TensorFlow over the one that is there.
        return "tf_keras is not installed; `tpuready doctor` prints the command for the release that fits TensorFlow"
    for length in range(len(parts), 0, -1):
        if package := _PACKAGES.get(".".join(parts[:length])):
            return f"{module} is not installed; install it with `pip install {package}`"
    if parts[0] in sys.stdlib_module_names:
        return f"{module} is a part of Python that this system's Python lacks; check with another build of Python"
    return (
        f"{module} cannot be imported. If it is a file of your project, put it beside the program; if not, install "
        "the package that its own documentation names, since one of the same name may be a stranger's"
    )
