"""From rules over neurons to rules over the input. Each method has a folder."""
