"""What people read: tables, and the parts of messages."""
