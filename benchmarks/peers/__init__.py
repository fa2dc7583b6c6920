"""What a user could run instead, each used as well as its interface allows."""
