"""`python -m trainer` runs the `shardfit` command."""

from trainer.cli import main

main()
