# A whole model on each GPU. For LoRA, and for models whose full training state fits on one card.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 8
mixed_precision: "no"  # the recipe's runtime.precision decides
