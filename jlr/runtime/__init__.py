"""What a call borrows from its process."""
