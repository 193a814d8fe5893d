"""What every part needs: errors, atomic writes and typed documents."""
