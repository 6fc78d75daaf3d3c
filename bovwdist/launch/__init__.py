"""Where workers come from: this machine, a scheduler, a queue, Kubernetes or a submitted job."""
