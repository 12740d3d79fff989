extends: tiny.yaml
lora: {rank: 2, alpha: 4}
challenger: {max_updates: 2}
solver: {max_updates: 2}
curriculum: {candidates: 24}
diagnosis: {max_failures: 4}
