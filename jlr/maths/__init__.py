"""The mathematics: row losses, penalties, designs and one-dimensional search. No input is checked here."""
