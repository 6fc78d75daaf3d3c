"""The commands that run stages, each as the list of them: run, update, plan, audit and duplicates."""
