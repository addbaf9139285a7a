"""torchvision's detection operators, composed of operators that run on the device and have gradients."""

from collections.abc import Sequence

import torch
from torch import Tensor


def nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    if boxes.dim() != 2 or boxes.size(1) != 4 or scores.shape != boxes.shape[:1]:
        raise RuntimeError(
            f"nms: expected boxes of shape (N, 4) and N scores, but got {boxes.shape} and {scores.shape}"
        )
    boxes = boxes.detach().to(torch.promote_types(boxes.dtype, torch.float32))
    order = scores.detach().argsort(descending=True, stable=True)
    return order[torch.ops.torch_vk.unsuppressed(boxes[order], threshold)]


def _check_regions(images: Tensor, regions: Tensor) -> None:
    if images.dim() != 4 or regions.dim() != 2 or regions.size(1) != 5 or images.dtype != regions.dtype:
        raise RuntimeError(
            "expected images of shape (N, C, H, W), and rois of shape (K, 5) and the same dtype"
        )


def _cells(sides: Tensor) -> tuple[Tensor, Tensor]:
    """For grids with these heights and widths: each cell's grid, and its row and column there."""
    counts = sides.prod(-1)
    grids = torch.repeat_interleave(counts)
    numbers = torch.arange(len(grids), device=sides.device) - (counts.cumsum(0) - counts)[grids]
    widths = sides[grids, 1]
    return grids, torch.stack([numbers // widths, numbers % widths], -1)


def _corners(places: Tensor) -> tuple[Tensor, Tensor]:
    """The four pixels around each (row, column), in a new first dim, and their bilinear weights."""
    steps = places.new_tensor([[0, 0], [0, 1], [1, 0], [1, 1]]).view(4, *[1] * (places.dim() - 1), 2)
    below = places.detach().floor()
    rows, columns = torch.where(steps == 1, places - below, 1 - (places - below)).unbind(-1)
    return (below + steps).long(), rows * columns


def _bins(sizes: Sequence[int], device: torch.device) -> Tensor:
    return torch.cartesian_prod(*(torch.arange(size, device=device) for size in sizes))


def _pixel_rows(images: Tensor) -> Tensor:
    return images.movedim(1, -1).flatten(0, 2).contiguous()


def _pixel_numbers(images: Tensor, samples: Tensor, places: Tensor) -> Tensor:
    return (samples.long() * images.size(2) + places[..., 0]) * images.size(3) + places[..., 1]


def _as_images(rows: Tensor, count: int, height: int, width: int) -> Tensor:
    return rows.view(count, height, width, rows.size(1)).movedim(-1, 1).contiguous()


def roi_align(
    images: Tensor, regions: Tensor, scale: float, height: int, width: int, ratio: int, aligned: bool
) -> Tensor:
    """A sparse matrix, with a row of weights for each bin, times the pixels."""
    _check_regions(images, regions)
    regions = regions.detach().to(torch.promote_types(regions.dtype, torch.float32))
    starts, ends = (regions[:, 1:] * scale - 0.5 * aligned).view(-1, 2, 2).flip(-1).unbind(1)
    bin_sizes = (ends - starts if aligned else (ends - starts).clamp_min(1)) / regions.new_tensor(
        [height, width]
    )
    sides = (torch.full_like(bin_sizes, ratio) if ratio > 0 else bin_sizes.ceil().clamp_min(0)).long()
    bins, cells = _cells(sides.repeat_interleave(height * width, 0))
    own = bins // (height * width)
    bin_starts = starts[own] + _bins((height, width), images.device)[bins % (height * width)] * bin_sizes[own]
    places = bin_starts + (cells.to(starts.dtype) + 0.5) * bin_sizes[own] / sides[own]
    last = regions.new_tensor(images.shape[2:]) - 1
    is_inside = ((places >= -1) & (places <= last + 1)).all(-1)
    pixels, weights = _corners(places.where(is_inside[:, None], 0).clamp_min(0).minimum(last))
    columns = _pixel_numbers(images, regions[own, 0], pixels.minimum(last.long()))
    table = _pixel_rows(images).to(regions.dtype)
    matrix = torch.sparse_coo_tensor(
        torch.stack([bins.expand_as(columns), columns]).flatten(1),
        (weights * is_inside / sides[own].prod(-1)).flatten(),
        (len(regions) * height * width, len(table)),
        check_invariants=False,
    )
    return _as_images(torch.sparse.mm(matrix, table), len(regions), height, width).to(images.dtype)


def roi_pool(images: Tensor, regions: Tensor, scale: float, height: int, width: int) -> tuple[Tensor, Tensor]:
    """Each bin is a bag of pixels."""
    _check_regions(images, regions)
    regions = regions.detach().to(torch.promote_types(regions.dtype, torch.float32))
    scaled = regions[:, 1:] * scale
    starts, ends = (scaled + 0.5 * scaled.sign()).trunc().view(-1, 2, 1, 2).flip(-1).unbind(1)
    bin_sizes = (ends - starts + 1).clamp_min(1) / regions.new_tensor([height, width])
    bins, limits = _bins((height, width), images.device), regions.new_tensor(images.shape[2:])
    firsts, stops = (
        (it + starts).clamp_min(0).minimum(limits).long().flatten(0, 1)
        for it in ((bins * bin_sizes).floor(), ((bins + 1) * bin_sizes).ceil())
    )
    sides = (stops - firsts).clamp_min(0)
    bags, cells = _cells(sides)
    pixels = _pixel_numbers(images, regions[bags // (height * width), 0], firsts[bags] + cells)
    counts = sides.prod(-1)
    peaks, _, _, winners = torch.embedding_bag(_pixel_rows(images), pixels, counts.cumsum(0) - counts, mode=2)
    winners = (winners % (images.size(2) * images.size(3))).masked_fill(counts[:, None] == 0, -1).int()
    return _as_images(peaks, len(regions), height, width), _as_images(winners, len(regions), height, width)


def deform_conv2d(
    images: Tensor, weight: Tensor, offsets: Tensor, mask: Tensor, bias: Tensor, *settings: int
) -> Tensor:
    """Gathers the four corners of each tap, and multiplies the resulting columns by the weight."""
    strides, padding, dilation = torch.tensor(settings[:6], device=images.device).view(3, 2)
    groups, offset_groups, uses_mask = settings[6:]
    window, out_sizes = weight.shape[2:], offsets.shape[2:]
    spans = (
        images.size(2 + dim) + 2 * settings[2 + dim] - settings[4 + dim] * (window[dim] - 1) - 1
        for dim in (0, 1)
    )
    expected = (
        len(images),
        2 * offset_groups * window.numel(),
        *(it // settings[dim] + 1 for dim, it in enumerate(spans)),
    )
    if offsets.shape != expected or images.size(1) != weight.size(1) * groups:
        raise RuntimeError(
            f"deform_conv2d: expected offsets of shape {expected} and {weight.size(1) * groups} channels"
        )
    if uses_mask and mask.shape != (expected[0], expected[1] // 2, *out_sizes):
        raise RuntimeError(f"deform_conv2d: the mask of shape {tuple(mask.shape)} does not fit the offsets")

    taps = (
        _bins(window, images.device)[:, None] * dilation + _bins(out_sizes, images.device) * strides - padding
    )
    moves = offsets.flatten(2).unflatten(1, (offset_groups, window.numel(), 2)).movedim(3, -1)
    pixels, weights = _corners(taps + moves.to(torch.promote_types(moves.dtype, torch.float32)))
    is_inside = ((pixels >= 0) & (pixels < pixels.new_tensor(images.shape[2:]))).all(-1)
    numbers = (pixels[..., 0] * images.size(3) + pixels[..., 1]) * is_inside
    weights = weights * mask.reshape(weights.shape[1:]) if uses_mask else weights
    planes = images.flatten(2).unflatten(1, (offset_groups, -1))

    def corner(number: int) -> Tensor:
        index, share, counts = (it[number].flatten(2)[:, :, None] for it in (numbers, weights, is_inside))
        return planes.gather(3, index.expand(-1, -1, planes.size(2), -1)).where(counts, 0) * share

    columns = (corner(0) + corner(1) + corner(2) + corner(3)).to(images.dtype)
    columns = columns.view(len(images), groups, weight[0].numel(), out_sizes.numel())
    out = weight.flatten(1).unflatten(0, (groups, -1)) @ columns
    return out.view(len(images), len(weight), *out_sizes) + bias[:, None, None]
