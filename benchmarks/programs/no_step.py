"""Preparing text in plain Python: counting words, merging pairs of tokens and cutting windows."""

import collections
import random

chance = random.Random(0)
words = ["".join(chance.choices("abcdefgh", k=chance.randint(2, 9))) for _ in range(200_000)]


def merged(tokens, pair, new):
    result, at = [], 0
    while at < len(tokens):
        if at + 1 < len(tokens) and (tokens[at], tokens[at + 1]) == pair:
            result.append(new)
            at += 2
        else:
            result.append(tokens[at])
            at += 1
    return result


counts = {}
for word in words:
    counts[word] = counts.get(word, 0) + 1
tokens = [ord(letter) for word in words for letter in word]
for number in range(8):
    pairs = collections.defaultdict(int)
    for at in range(len(tokens) - 1):
        pairs[tokens[at], tokens[at + 1]] += 1
    tokens = merged(tokens, max(pairs, key=pairs.get), 256 + number)
windows, rare = [], 0
for start in range(len(tokens) - 8):
    if start % 4 == 0:
        windows.append(tokens[start : start + 8])
    rare += 1 if tokens[start] > 255 else 0
print(len(counts), len(windows), rare)
