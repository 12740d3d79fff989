# Two processes on the CPU. accelerate's own CPU mode starts several only through MPI, so this takes the launcher
# for GPUs and hides every GPU from it.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
gpu_ids: "-1,-1"
num_machines: 1
num_processes: 2
mixed_precision: "no"
main_process_port: 0  # any free one
