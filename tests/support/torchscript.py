"""Recent releases of torch keep these only in private modules. Users still hold what they made, so the tests do too."""

import torch
from torch.jit._freeze import freeze
from torch.jit._script import script
from torch.jit._trace import trace

for make in (freeze, script, trace):
    vars(torch.jit).setdefault(make.__name__, make)
