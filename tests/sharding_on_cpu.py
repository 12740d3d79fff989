"""The start of a script under which accelerate shards on the CPU."""

# accelerate shards only on accelerators, although FSDP2 and ZeRO-3 also work on the CPU.
SHARD_ON_CPU = """
import os
from accelerate.state import AcceleratorState, DistributedType, PartialState
from diagevo.training import rollouts

def as_if_on_gpus(self, cpu=False, init=PartialState.__init__, **options):
    init(self, True, **options)
    if self.distributed_type == DistributedType.MULTI_CPU:
        self.distributed_type = DistributedType.MULTI_GPU

def sharding(self, *arguments, init=AcceleratorState.__init__, **options):
    init(self, *arguments, **options | {"cpu": False})

PartialState.__init__, AcceleratorState.__init__ = as_if_on_gpus, sharding
del rollouts.Rollouts._in_place  # only a model that is not sharded gets there
if os.environ.get("ACCELERATE_USE_DEEPSPEED"):
    import deepspeed.comm.torch
    deepspeed.comm.torch.build_shm_op = lambda: None  # it would need a compiler
"""
