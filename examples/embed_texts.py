"""Turn a column of texts into embeddings, then find their neighbour graph and their clusters.

    python examples/embed_texts.py texts.csv runs/texts

It needs sentence-transformers, which downloads the model. The file needs a column named `text`.
"""

import sys

import relight


class Embedder:
    """Each worker makes one, on its GPU if it has one."""

    def __init__(self):
        from sentence_transformers import SentenceTransformer

        self.model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")

    def __call__(self, frame):
        return {"embedding": self.model.encode(frame["text"].tolist(), batch_size=256)}


def main(texts, out):
    settings = {"output.keep": ["text"], "data.bad_rows": "set-aside"}
    relight.predict(f"python:{__file__}:Embedder", texts, out=f"{out}/vectors", overrides=settings)
    data = {"path": f"{out}/vectors/predictions", "features": ["embedding"]}
    models = {
        "graph": {"kind": "knn", "n_neighbors": 5, "metric": "cosine"},
        "clusters": {"kind": "kmeans", "n_clusters": 4},
    }
    for name, model in models.items():
        job = {"data": data, "model": model, "output": {"keep": ["text"]}}
        print(name, relight.run(job, out=f"{out}/{name}").metrics)


if __name__ == "__main__":
    main(*sys.argv[1:])
