"""Publishing to SNS, and the memory of what each topic has been told."""
