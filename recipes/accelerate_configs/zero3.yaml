# DeepSpeed ZeRO-3, for full fine-tuning. It needs the `deepspeed` extra.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_machines: 1
num_processes: 8
mixed_precision: "no"  # the recipe's runtime.precision decides
deepspeed_config:
  deepspeed_multinode_launcher: standard
  zero_stage: 3
  zero3_init_flag: false
  zero3_save_16bit_model: true  # gathers the weights; diagevo keeps them in fp32
  offload_optimizer_device: none
  offload_param_device: none
