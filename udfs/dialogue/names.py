"""What speakers are called in each language."""

from typing import NamedTuple


class Names(NamedTuple):
    anonymous: str
    first: list[str]
    last: list[str]


def _names(anonymous: str, first: str, last: str) -> Names:
    return Names(anonymous, first.split(), last.split())


NAMES = {
    "en": _names(
        "Speaker",
        """Aaron Alice Amy Andrew Anna Ben Carol Chloe Daniel David Diana Edward Ella Emily Eric
        Fiona George Hannah Harry Helen Ian Isaac Jane Jason Julia Karen Kevin Laura Leo Lucy Maya
        Michael Nancy Nathan Oliver Omar Peter Priya Rachel Robert Ruth Sarah Simon Susan Thomas
        Victor Wendy Zoe""",
        """Adams Baker Bell Brown Campbell Carter Chen Clark Davies Evans Garcia Green Hall Harris
        Hughes Jones Khan Lee Lewis Miller Moore Murphy Nelson Patel Reed Scott Smith Taylor Turner
        Walker Wilson Young""",
    ),
    "fr": _names(
        "Intervenant",
        """Adèle Alain Amélie Antoine Aurélie Baptiste Benoît Camille Céline Claire Damien Denis
        Élise Émile Fatima François Gaëlle Guillaume Hélène Hugo Inès Isabelle Jacques Jeanne Julien
        Karim Laure Léa Louis Lucie Manon Marc Marie Mathieu Nadia Nicolas Océane Olivier Pauline
        Philippe Quentin Rémi Sophie Sylvie Thierry Valérie Xavier Yves""",
        """Benali Bernard Blanc Bonnet Chevalier Diallo Dubois Dupont Durand Faure Fontaine Fournier
        Garnier Gauthier Girard Guérin Lambert Laurent Lefèvre Legrand Leroy Martin Mercier Moreau
        Morel Nguyen Perrin Petit Renard Rousseau Roux Tremblay""",
    ),
}


def names_in(language: str) -> Names | None:
    """`fr-CA` and `FR` are French too."""
    return NAMES.get(language.lower().replace("_", "-").partition("-")[0])
