"""From rules over neurons to rules over the input: table columns, or words."""
