"""The stages that choose a coverage model."""
