"""Sentence similarity with a pretrained model: from its ONNX file, in Python and then from C."""

import subprocess
import tempfile

import numpy as np
from huggingface_hub import hf_hub_download
from onnx.reference import ReferenceEvaluator
from tokenizers import Tokenizer

import tvmfront as tv

SENTENCES = [
    "A cat sleeps on the sofa.",
    "The kitten is napping on a couch.",
    "Prices rose in May.",
]
PROGRAM = """
#include <stdio.h>
#include "similar.h"

int main(void) {
    static int64_t ids[] = {%s}, mask[] = {%s}, types[sizeof ids / sizeof *ids];
    float scores[3 * 3];
    if (similar(ids, mask, types, scores, 3, %d)) return puts(similar_last_error()), 1;
    for (int n = 0; n < 3 * 3; n++) printf("%%f\\n", scores[n]);
}
"""


def similarities(states, mask):
    """The cosines between the sentences' mean tokens. It takes arrays or tensors."""
    totals = (states * mask[..., None].astype("float32")).sum(axis=1)
    directions = totals / np.linalg.norm(totals, axis=1, keepdims=True)
    return directions @ directions.T


path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
tokenizer.enable_padding()
encoded = tokenizer.encode_batch(SENTENCES)
ids, mask = (np.int64([getattr(x, part) for x in encoded]) for part in ("ids", "attention_mask"))
inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}

model = tv.from_onnx(path)
scores = similarities(model(**inputs), mask)
for other in 1, 2:
    print(f"{scores[0, other]:5.2f}  {SENTENCES[0]} / {SENTENCES[other]}")

# The model's outputs are ordinary tensors, so the rest of the work can join them in one library.
whole = similarities(model.outputs[0], model.inputs[1])
with tempfile.TemporaryDirectory() as folder:
    tv.export({"similar": (whole, model.inputs)}, f"{folder}/libsimilar.so")
    source = PROGRAM % (*(", ".join(map(str, x.flat)) for x in (ids, mask)), ids.shape[1])
    flags = [f"-I{folder}", f"-L{folder}", "-lsimilar", f"-Wl,-rpath,{folder}"]
    command = ["cc", "-x", "c", "-", *flags, "-o", f"{folder}/main"]
    subprocess.run(command, input=source, text=True, check=True)
    from_c = np.float32(subprocess.check_output(f"{folder}/main").split()).reshape(3, 3)

expected = similarities(ReferenceEvaluator(path).run(None, inputs)[0], mask)
np.testing.assert_allclose([scores, from_c], [expected, expected], atol=1e-5)
print("Python's result matches NumPy, and so does C's.")
