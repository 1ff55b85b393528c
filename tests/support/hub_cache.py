"""A model with external data as the Hugging Face cache keeps it: links into a folder of blobs."""

import onnx


def in_hub_cache(made, folder):
    (snapshot := folder / "snapshots" / "abc").mkdir(parents=True), (folder / "blobs").mkdir()
    onnx.save(made, snapshot / "model.onnx", save_as_external_data=True, location="model.onnx_data")
    for name, blob in (("model.onnx", "11aa"), ("model.onnx_data", "22bb")):
        (snapshot / name).rename(folder / "blobs" / blob)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    return snapshot / "model.onnx"
