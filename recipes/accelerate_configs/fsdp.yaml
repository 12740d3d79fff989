# Weights, gradients and the optimizer's state are sharded over the GPUs. For full fine-tuning.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
num_machines: 1
num_processes: 8
mixed_precision: "no"  # the recipe's runtime.precision decides
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_reshard_after_forward: true
  fsdp_state_dict_type: FULL_STATE_DICT
  fsdp_offload_params: false
  fsdp_cpu_ram_efficient_loading: false  # diagevo loads the weights on one rank itself, those of the KL reference too
