"""fastembed embeds sentences with a model from the hub."""

import json

import numpy as np
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType

NAME = "Xenova/all-MiniLM-L6-v2"
TextEmbedding.add_custom_model(NAME, PoolingType.MEAN, True, ModelSource(hf=NAME), dim=384)
sentences = ["A cat sleeps.", "The kitten is taking a nap.", "Interest rates rose again in May."]
vectors = np.array(list(TextEmbedding(NAME, threads=1).embed(sentences)))
nearest = sentences[1 + np.argmax(vectors[1:] @ vectors[0])]
print(json.dumps({"words": [nearest], "numbers": vectors.ravel().tolist()}))
