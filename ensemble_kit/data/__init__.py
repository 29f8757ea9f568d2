"""From the user's table to numbers: the column schema, validation, category statistics and bins."""
