"""What happens between the updates of any stage."""
