"""python examples/predict.py RUN_DIRECTORY FILE

Prints the predicted class of each row of a table, or of each sample of a .npy file.
"""

import inspect
import sys
from pathlib import Path

import numpy as np
import torch
from hydra.utils import get_object, instantiate
from omegaconf import OmegaConf
from safetensors.torch import load_file

from learning.preprocessing import Preprocessing

run_directory = Path(sys.argv[1])
file = Path(sys.argv[2])

# Encode and scale the inputs in the same way as the training data.
preprocessing = Preprocessing.load(run_directory)
inputs = preprocessing.transform_array(np.load(file)) if file.suffix == ".npy" else preprocessing.transform_table(file)

# Rebuild the model as the run did: pass it the sizes that it accepts and that its config does not set.
model_config = OmegaConf.load(run_directory / "config.yaml").model
sizes = {"input_shape": preprocessing.input_shape, "classes": len(preprocessing.class_names)}
parameters = inspect.signature(get_object(model_config._target_)).parameters
arguments = {name: size for name, size in sizes.items() if name in parameters and name not in model_config}
model = instantiate(model_config, _convert_="all", **arguments)
model.load_state_dict(load_file(run_directory / "model.safetensors"))

with torch.no_grad():
    logits = model.eval()(torch.from_numpy(inputs))
class_count = len(preprocessing.class_names)  # a model may have more outputs than there are classes
for class_id in logits[:, :class_count].argmax(1):
    print(preprocessing.class_names[class_id])
