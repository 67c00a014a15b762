"""Atom, bond and molecule features from SMILES. This is the only module that calls RDKit.

Saved models depend on the meaning and order of the feature columns. A model reads only as many
columns as it was fitted with, so new ones go at the end.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import polars as pl
lazy from rdkit import Chem, rdBase
lazy from rdkit.Chem import rdCIPLabeler, rdMolDescriptors

from gcnkit.errors import InputError

MAX_SMILES_LENGTH = 5_000
# H, B, C, N, O, F, Si, P, S, Cl, Br, I. Other elements share one more column.
_ELEMENTS = (1, 5, 6, 7, 8, 9, 14, 15, 16, 17, 35, 53)
_BOND_ORDERS = (1, 1.5, 2, 3)
_RING_SIZES = (3, 4, 5, 6, 7)
_DESCRIPTOR_COUNT = 10
# Cahn-Ingold-Prelog labels. Lower case marks pseudo-asymmetry, as in 1,4-dimethylcyclohexane.
_CIP_SIGNS = dict.fromkeys("RrEe", 1) | dict.fromkeys("SsZz", -1)
# About 0.1 s. Only highly symmetric cages reach it.
_MAX_CIP_ITERATIONS = 125_000
# Murcko decomposition takes cubic time, so a larger molecule is its own scaffold.
_MAX_SCAFFOLD_ATOMS = 300


class MoleculeFeatures(NamedTuple):
    """The atoms and bonds of all molecules, concatenated in input order.

    Attributes:
        atom_counts: The number of atoms of each molecule; 0 if its SMILES is invalid.
        atoms, bonds, descriptors: Float32 features of each atom, bond and molecule.
        bond_atoms: ``[bonds, 2]`` atom indices.
        canonical_smiles: The ``structure`` and the ``scaffold``, both without stereochemistry.
    """

    atom_counts: np.ndarray
    atoms: np.ndarray
    bonds: np.ndarray
    descriptors: np.ndarray
    bond_atoms: np.ndarray
    canonical_smiles: pl.DataFrame


def count_atoms(smiles: Iterable[str | None]) -> list[int]:
    """Return the number of atoms for each string, or 0 if it is not a valid SMILES."""
    with _silence_rdkit():
        return [molecule.GetNumAtoms() if molecule else 0 for molecule in _parse_smiles(smiles)]


def convert_mol_blocks(blocks: Iterable[str]) -> list[str | None]:
    """Return the isomeric SMILES of each V2000 or V3000 block, or None if it is invalid."""
    with _silence_rdkit():
        molecules: Iterator[Any] = map(Chem.MolFromMolBlock, blocks)
        return [None if molecule is None else Chem.MolToSmiles(molecule) for molecule in molecules]


def featurize_molecules(smiles: list[str | None]) -> MoleculeFeatures:
    """Compute features that do not depend on the atom order of each SMILES."""
    atom_counts = np.zeros(len(smiles), np.int64)
    descriptors = np.full((len(smiles), _DESCRIPTOR_COUNT), np.nan, np.float32)
    canonical: list[tuple[str | None, str | None]] = [(None, None)] * len(smiles)
    atoms: list[tuple[float, ...]] = []
    bonds: list[tuple[float, ...]] = []
    with _silence_rdkit():
        for row, molecule in enumerate(_parse_smiles(smiles)):
            if molecule is None:
                continue
            atom_counts[row] = molecule.GetNumAtoms()
            descriptors[row] = _compute_descriptors(molecule)
            canonical[row] = _compute_canonical_smiles(molecule)
            is_labelled = _assign_cip_labels(molecule, smiles[row] or "")
            bonds += _list_bond_properties(molecule, len(atoms), is_labelled)
            atoms += _list_atom_properties(molecule, is_labelled)
    element, charge, hydrogens, chiral, radicals, atom_cip = np.array(atoms).reshape(-1, 6).T
    first, second, order, conjugated, ring, stereo, bond_cip = np.array(bonds).reshape(-1, 7).T
    atom_flags = [
        *(element == number for number in _ELEMENTS),
        ~np.isin(element, _ELEMENTS),
        *(hydrogens.clip(max=3) == count for count in range(4)),
        *(charge > 0, charge < 0, chiral > 0, radicals > 0, atom_cip > 0, atom_cip < 0),
    ]
    bond_flags = [
        *(order == value for value in _BOND_ORDERS),
        *(ring == size for size in _RING_SIZES),
        *(ring > 0, conjugated > 0, stereo > 0, bond_cip > 0, bond_cip < 0),
    ]
    return MoleculeFeatures(
        atom_counts,
        np.stack(atom_flags, axis=1, dtype=np.float32),
        np.stack(bond_flags, axis=1, dtype=np.float32),
        descriptors,
        np.stack([first, second], axis=1).astype(np.int64),
        pl.DataFrame(canonical, dict.fromkeys(["structure", "scaffold"], pl.String), orient="row"),
    )


@contextmanager
def _silence_rdkit() -> Iterator[None]:
    """Block RDKit's log output. Raises `InputError` if RDKit is not installed."""
    if find_spec("rdkit") is None:
        raise InputError(
            "Reading molecules needs RDKit. Install it with: pip install 'gcnkit[chem]'"
        )
    with rdBase.BlockLogs():
        yield


def _parse_smiles(smiles: Iterable[str | None]) -> Iterator[Any]:
    parameters: Any = Chem.SmilesParserParams()
    parameters.parseName = False  # Otherwise "C C O" is methane with the name "C O".
    for text in smiles:
        molecule = None
        if text and text.isascii() and len(text) <= MAX_SMILES_LENGTH:
            molecule = Chem.MolFromSmiles(text, parameters)
        yield molecule if molecule is not None and molecule.GetNumAtoms() else None


def _assign_cip_labels(molecule: Any, smiles: str) -> bool:
    """Label stereocenters R or S and double bonds E or Z. Returns whether labels were assigned.

    Unlike chiral tags, these labels do not depend on the atom order.
    """
    if any(symbol in smiles for symbol in "@/\\"):
        with suppress(RuntimeError):
            rdCIPLabeler.AssignCIPLabels(molecule, maxRecursiveIterations=_MAX_CIP_ITERATIONS)
            return True
    return False


def _get_cip_sign(item: Any) -> int:
    """Return 1 for an R atom or E bond, -1 for an S atom or Z bond, and otherwise 0."""
    return _CIP_SIGNS.get(item.GetProp("_CIPCode"), 0) if item.HasProp("_CIPCode") else 0


def _list_atom_properties(molecule: Any, is_labelled: bool) -> list[tuple[float, ...]]:
    return [
        (
            atom.GetAtomicNum(),
            atom.GetFormalCharge(),
            atom.GetTotalNumHs(),
            int(atom.GetChiralTag()),
            atom.GetNumRadicalElectrons(),
            is_labelled and _get_cip_sign(atom),
        )
        for atom in map(molecule.GetAtomWithIdx, range(molecule.GetNumAtoms()))
    ]


def _list_bond_properties(molecule: Any, offset: int, is_labelled: bool) -> list[tuple[float, ...]]:
    rings = molecule.GetRingInfo()
    return [
        (
            offset + bond.GetBeginAtomIdx(),
            offset + bond.GetEndAtomIdx(),
            bond.GetBondTypeAsDouble(),
            bond.GetIsConjugated(),
            rings.MinBondRingSize(index),
            int(bond.GetStereo()),
            is_labelled and _get_cip_sign(bond),
        )
        for index, bond in enumerate(map(molecule.GetBondWithIdx, range(molecule.GetNumBonds())))
    ]


def _compute_descriptors(molecule: Any) -> tuple[float, ...]:
    return (
        *rdMolDescriptors.CalcCrippenDescriptors(molecule),
        rdMolDescriptors.CalcTPSA(molecule),
        rdMolDescriptors.CalcExactMolWt(molecule),
        rdMolDescriptors.CalcNumHBD(molecule),
        rdMolDescriptors.CalcNumHBA(molecule),
        rdMolDescriptors.CalcNumRotatableBonds(molecule),
        rdMolDescriptors.CalcNumRings(molecule),
        rdMolDescriptors.CalcNumAromaticRings(molecule),
        rdMolDescriptors.CalcFractionCSP3(molecule),
    )


def _compute_canonical_smiles(molecule: Any) -> tuple[str, str]:
    """Return the structure and its Murcko scaffold. Stereoisomers share both, and so a split."""
    structure = Chem.MolToSmiles(molecule, isomericSmiles=False)
    if molecule.GetNumAtoms() > _MAX_SCAFFOLD_ATOMS:
        return structure, structure
    scaffold = Chem.MurckoDecompose(molecule)
    scaffold.UpdatePropertyCache(strict=False)
    Chem.FastFindRings(scaffold)
    return structure, Chem.MolToSmiles(scaffold, isomericSmiles=False)
