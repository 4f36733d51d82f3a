"""Whether two jobs' recipes mean the same. None of them is run, since A's may be another user's code."""

import ast
import contextlib
import functools
import io
import tempfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from kernelfarm.client.connection import Connection
from kernelfarm.client.downloads import Downloads
from kernelfarm.manifest import python_syntax
from kernelfarm.model.job import Argument, File, Job, Recipe, RecipeKind, macro_text

_MOST_SAMPLED, _FEWEST_JUDGED = 1 << 16, 64


class RecipeJudge:
    """A file that isn't among the blobs is fetched from the tracker, into a folder that lasts as long as `held`."""

    def __init__(self, connection: Connection, blobs: Mapping[str, Path | bytes], held: contextlib.ExitStack) -> None:
        self._downloads, self._blobs, self._held = Downloads(connection), dict(blobs), held
        self._function = functools.cache(self._read_function)

    def are_same(self, a: Job, old: Recipe | None, b: Job, new: Recipe | None) -> bool:
        """Comments, layout and a module's other functions don't count. The values of the defines that it reads do."""
        if not (old and new) or old.kind != new.kind:
            return old is new
        if old.kind == RecipeKind.FILE:
            return bool(old.file and new.file and old.file.digest == new.file.digest)
        if old == new and a.defines == b.defines:
            return True
        return self._meaning(a, old) == self._meaning(b, new)

    def are_alike(self, old: Argument, new: Argument) -> bool:
        """Whether two buffers' first values are as varied as each other, where either's are an array.

        A program may draw its arrays anew each time, and a reference on the client turns random inputs into arrays.
        """
        if not all(each.init is None or each.init.kind == RecipeKind.FILE for each in (old, new)):
            return False
        before, after = (self._spreads(each) for each in (old, new))
        pairs = zip(before, after, strict=False)
        is_made = all(each.init is None or each.init.files[0].path == f"{each.name}.npy" for each in (old, new))
        return all(
            is_made
            if own is None or other is None
            else all(now >= was / 2 for was, now in zip(own, other, strict=True))
            for own, other in pairs
        )

    def reads(self, recipe: Recipe, name: str) -> bool:
        if not (tree := self._tree(recipe)):
            return False
        takes_all = any(isinstance(node, ast.arguments) and node.kwarg for node in ast.walk(tree))
        return takes_all or name in python_syntax.names_in(tree)

    def _meaning(self, job: Job, recipe: Recipe) -> object:
        if not (tree := self._tree(recipe)):
            return recipe
        read = {name: macro_text(value) for name, value in job.defines.items() if self.reads(recipe, name)}
        named = {PurePosixPath(path).name for path in python_syntax.paths_named_in(tree)}
        data = [file.digest for file in recipe.modules if PurePosixPath(file.path).name in named]
        return ast.dump(tree), recipe.file and recipe.text, recipe.arrays, read, data

    def _tree(self, recipe: Recipe) -> ast.AST | None:
        try:
            return self._function(recipe) if recipe.file else ast.parse(recipe.text, mode="eval")
        except (SyntaxError, ValueError, RecursionError):
            return None

    def _read_function(self, recipe: Recipe) -> ast.Module:
        """Return what the function can reach, in its own module and in those beside that."""
        files = {file.path: file for file in recipe.files}

        def read(path: str) -> bytes:
            content = self._content(files[path])
            return content if isinstance(content, bytes) else content.read_bytes()

        if not python_syntax.parse(read(main := recipe.files[0].path)).is_whole:
            raise SyntaxError
        modules = python_syntax.reachable(main, recipe.text, files, read)
        return ast.Module([statement for module in modules.values() for statement in module.body], [])

    def _spreads(self, buffer: Argument) -> list[tuple[float, ...] | None]:
        """For each member, measures that shrink as its values narrow, or None if there are too few to tell."""
        import numpy as np

        from kernelfarm.arrays.numpy_types import leaves, portable
        from kernelfarm.arrays.random_values import Distribution, random_array

        values: Any
        if buffer.init:
            content = self._content(buffer.init.files[0])
            values = np.load(io.BytesIO(content)) if isinstance(content, bytes) else np.load(content, mmap_mode="r")
        else:
            count = min(buffer.size_bytes // buffer.dtype.size_bytes, _MOST_SAMPLED)
            values = portable(
                random_array(buffer.dtype, (count,), np.random.default_rng(0), Distribution(buffer.range))
            )
        spreads: list[tuple[float, ...] | None] = []
        for _, member in leaves(values):
            flat = member.reshape(-1)
            sample = np.nan_to_num(np.real(flat[:: max(flat.size // _MOST_SAMPLED, 1)]).astype(np.float32))
            if sample.size < _FEWEST_JUDGED:
                spreads.append(None)
                continue
            low, high = np.quantile(sample, [0.1, 0.9]).tolist()
            steps = sample[1:] > sample[:-1], sample[1:] < sample[:-1], sample < 0
            shares = [float(np.mean(each)) + 0.1 for each in steps]
            spreads.append((high - low, min(len(np.unique(sample)), sample.size // 4), *shares))
        return spreads

    def _content(self, file: File) -> Path | bytes:
        if file.digest not in self._blobs:
            self._downloads.fetch(file.digest, path := self._folder / file.digest)
            self._blobs[file.digest] = path
        return self._blobs[file.digest]

    @functools.cached_property
    def _folder(self) -> Path:
        return Path(self._held.enter_context(tempfile.TemporaryDirectory(prefix="kfarm-")))
