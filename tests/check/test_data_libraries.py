"""Whole checks of programs whose data is not on this machine. Each program asserts what it is given."""

import os
from pathlib import Path

from check.marked import check_cells, stops, with_compiler

pytestmark = with_compiler

STEP = """import jax, jax.numpy as jnp, numpy as np
step = jax.jit(lambda w, x: w - 0.01 * jax.grad(lambda w: jnp.mean((x @ w - 1) ** 2))(w))
step(jnp.zeros((4, 1)), jnp.ones((8, 4)))
"""

FILES = """
import csv, glob, io, json, os, pathlib, urllib.request, zipfile
import cv2, pandas as pd, requests
from PIL import Image
# %%
train, test = pd.read_csv("/kaggle/input/ships/train.csv"), pd.read_csv("/kaggle/input/ships/test.csv")
assert train.depth.mean() > 0 and set(train["hull"].map({"wood": 0, "steel": 1})) == {0, 1}
assert list(train.drop(columns=["target"]).columns) == list(test.columns)
photos = pd.read_parquet("https://example.org/photos.parquet")
assert cv2.imread("photos/" + photos["image_id"][0] + ".jpg").ndim == 3
assert np.loadtxt("https://example.org/waves.tsv", delimiter="\\t").ndim == 2
assert all(row["question"] for row in csv.DictReader(open("quiz/all.csv")))
assert all(json.loads(line)["prompt"] for line in open("quiz/all.jsonl"))
assert all(len(json.loads(line)["choices"]) == 4 for line in open("riddles/all.jsonl"))
assert Image.open("art/portraits/" + os.listdir("art/portraits")[0]).mode == "RGB"
# %%
NUM_CLASSES, vocab_size, HOME = 3, 65, "reviews"
!kaggle datasets download -d ann/pets && unzip -q pets.zip -d pets
!wget https://example.org/aclImdb_v1.tar.gz -P {HOME}
!cd $HOME && tar -xf aclImdb_v1.tar.gz
class_names = os.listdir("pets/train")
assert len(class_names) == 3 and Image.open(glob.glob("pets/train/*/*.jpg")[0]).mode == "RGB"
assert next(pathlib.Path("reviews/aclImdb/train/pos").glob("*.txt")).read_text()
assert 0 < np.memmap("corpus/train.bin", dtype=np.uint32, mode="r").max() < vocab_size
# %%
zipfile.ZipFile(io.BytesIO(requests.get("https://example.org/spa-eng.zip").content)).extractall("pairs")
assert len(open("pairs/spa-eng/spa.txt").readline().split("\\t")) == 2
assert len(urllib.request.urlopen("https://example.org/tales.txt").read().decode().splitlines()) > 100
assert open("mine/a.txt").read() == requests.get("https://example.org/mine/a.txt?raw=1").text == "real"
try:
    open("earlier/state.txt")
    raise AssertionError("a file that may be missing was made up")
except FileNotFoundError:
    pass
# %%
import tensorflow_datasets as tfds
digits = tfds.data_source("mnist", split="train[:10%]")
assert (len(digits), digits[13]["image"].shape, digits[13]["label"]) == (6000, (28, 28, 1), 3)
(plays,) = tfds.data_source("tiny_shakespeare", split="train")
assert len(plays["text"]) > 500_000
"""

LIBRARIES = """
import datasets, grain, json, sentencepiece, tiktoken, tokenizers, transformers
from huggingface_hub import hf_hub_download
digits = datasets.load_dataset("ylecun/mnist").with_format("numpy")
assert digits["test"][:4]["image"].shape == (4, 28, 28) and digits["train"].features["label"].num_classes == 10
assert len(datasets.load_dataset("stanfordnlp/imdb", split="train[:3000]")) == 3000
assert datasets.load_dataset("ann/mine", split="train")[0] == {"a": 1}
(plays,) = datasets.load_dataset("karpathy/tiny_shakespeare", split="train")
assert len(plays["text"]) > 500_000
# %%
gpt = transformers.AutoTokenizer.from_pretrained("gpt2")
gpt.pad_token = gpt.eos_token
stream = datasets.load_dataset("ann/tales", split="train", streaming=True).shuffle(seed=0)
stream = stream.map(lambda rows: gpt(rows["tale"], padding="max_length", truncation=True, max_length=16), batched=True)
assert (len(gpt), gpt.pad_token_id, len(next(iter(stream))["input_ids"])) == (50257, 50256, 16)
assert transformers.BertTokenizer.from_pretrained("bert-base-uncased")("the")["input_ids"][::2] == [101, 102]
assert tokenizers.Tokenizer.from_pretrained("roberta-base").get_vocab_size() == 50265
encoding = tiktoken.get_encoding("cl100k_base")
assert (encoding.n_vocab, encoding.decode(encoding.encode("Any text"))) == (100277, "Any text")
pieces = sentencepiece.SentencePieceProcessor(model_file=hf_hub_download("ann/llama-2", "tokenizer.model"))
assert (pieces.vocab_size(), pieces.bos_id(), pieces.decode(pieces.encode("Any text"))) == (32000, 1, "Any text")
# %%
source = grain.sources.ArrayRecordDataSource(["gs://tales/train.array_record"])
class Decode(grain.transforms.Map):
    def map(self, record):
        return np.array(json.loads(record)["tokens"])
operations, sampler = [Decode(), grain.transforms.Batch(4)], grain.samplers.IndexSampler(len(source))
loader = grain.DataLoader(data_source=source, sampler=sampler, operations=operations, worker_count=4)
assert len(next(iter(loader))) == 4
"""


def test_files_folders_and_downloads_are_made_up_or_served_and_leave_no_trace(tmp_path):
    (tmp_path / "sample").mkdir()
    (tmp_path / "sample" / "a.txt").write_text("real")
    maps = dict.fromkeys(("mine", "https://example.org/mine"), tmp_path / "sample")
    report = check_cells([STEP, *FILES.split("# %%\n")], tpu="v5e-1", maps=maps)
    assert [item.message for item in stops(report)] == [] and report.verdict == "ready"
    assert not {"pets", "reviews", "quiz", "mine"} & set(os.listdir())


def test_a_wrong_guess_is_no_error_and_what_cannot_be_made_up_names_its_map():
    cells = [
        STEP + "import pandas as pd, requests\ntable = pd.read_csv('tables/a.csv')",
        "table['city'][0].shape[1]",
        "assert table['city'].max() > 5",
        "requests.get('https://example.org/files/a.pkl')",
        "open('sounds/a.wav')",
        "jnp.sqaure(1)",
    ]
    report = check_cells(cells, tpu="v5e-1")
    assert [finding.location.cell for finding in report.findings if finding.severity == "error"] == [6]
    maps = [item.message.partition("--map ")[2].partition("=")[0] for item in report.unchecked if item.fatal]
    assert maps == ["tables", "tables", "https://example.org/files", "sounds"]


def test_an_optional_file_stays_missing_and_a_needed_one_is_made_up_in_a_repeat():
    program = """import contextlib, os, pickle, pandas as pd
try:
    start = len(pd.read_csv("history.csv"))
except FileNotFoundError:
    start = 0
from flax.training import checkpoints
assert checkpoints.latest_checkpoint("runs") is None and not os.path.exists("runs")
with contextlib.nullcontext():
    assert start == 0 and open("texts/a.txt").read() and open("texts/b.txt").read()
assert pickle.loads(pickle.dumps(os.path.exists))("texts")
try:
    open("words/a.txt")
except FileNotFoundError:
    raise SystemExit("fetch the words first")
"""
    report = check_cells([program + STEP], tpu="v5e-1")
    assert (report.verdict, [item.code for item in report.unchecked].count("stand-in")) == ("ready", 3)


def test_the_hub_tokenizers_and_grain_work_without_a_network(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    Path(tmp_path / "sample").mkdir()
    Path(tmp_path / "sample" / "train.csv").write_text("a\n1\n")
    maps = {"hf://datasets/ann/mine": tmp_path / "sample"}
    report = check_cells([STEP, *LIBRARIES.split("# %%\n")], tpu="v5e-1", maps=maps)
    assert [item.message for item in stops(report)] == [] and report.verdict == "ready"
