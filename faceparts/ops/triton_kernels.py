"""The GPU kernels for Eq. 3 to 5 and Eq. 9.

The image is divided into tiles, and a subpart is skipped in every tile that its visible texels miss.
In the forward pass a program owns one tile and sums over subparts. In the backward pass it owns one
instance, a subpart in one image, and sums over tiles. `weights` holds the [B, K] presences, or with
MIXTURE off, the [B, K, M] mixing weights.
"""

import triton
import triton.language as tl

TILE = tl.constexpr(16)
CHANNELS = tl.constexpr(8)  # output maps for each forward program


@triton.jit
def _map_to_texture(
    inverse_pose: tl.tensor, x: tl.tensor, y: tl.tensor, side: tl.tensor
) -> tuple[tl.tensor, ...]:
    half_side = (side - 3).to(x.dtype) / 2
    u = (
        half_side
        * (
            tl.load(inverse_pose) * x
            + tl.load(inverse_pose + 1) * y
            + tl.load(inverse_pose + 2)
            + 1
        )
        + 0.5
    )
    v = (
        half_side
        * (
            tl.load(inverse_pose + 3) * x
            + tl.load(inverse_pose + 4) * y
            + tl.load(inverse_pose + 5)
            + 1
        )
        + 0.5
    )
    return u, v


@triton.jit
def _normalize_index(index: tl.tensor, count: tl.tensor, like: tl.tensor) -> tl.tensor:
    return (2 * index + 1).to(like.dtype) / count - 1


@triton.jit
def _tile_overlaps(
    inverse_pose: tl.tensor,
    bounds: tl.tensor,
    tile: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    side: tl.tensor,
    cutoff: tl.tensor,
) -> tl.tensor:
    """Tests the tile's centre and radius in scalar code, so that no thread waits for another."""
    columns, half_side = tl.cdiv(width, TILE), (side - 3).to(cutoff.dtype) / 2
    radius_x, radius_y = (TILE - 1) / width.to(cutoff.dtype), (TILE - 1) / height.to(cutoff.dtype)
    x = _normalize_index(tile % columns * TILE, width, cutoff) + radius_x
    y = _normalize_index(tile // columns * TILE, height, cutoff) + radius_y
    u, v = _map_to_texture(inverse_pose, x, y, side)
    du = half_side * (
        tl.abs(tl.load(inverse_pose)) * radius_x + tl.abs(tl.load(inverse_pose + 1)) * radius_y
    )
    dv = half_side * (
        tl.abs(tl.load(inverse_pose + 3)) * radius_x + tl.abs(tl.load(inverse_pose + 4)) * radius_y
    )
    overlaps_u = (u + du > tl.load(bounds)) & (u - du < tl.load(bounds + 1))
    return overlaps_u & (v + dv > tl.load(bounds + 2)) & (v - dv < tl.load(bounds + 3))


@triton.jit
def _get_tile_pixels(
    tile: tl.tensor, height: tl.tensor, width: tl.tensor, cutoff: tl.tensor
) -> tuple[tl.tensor, ...]:
    columns, lanes = tl.cdiv(width, TILE), tl.arange(0, TILE * TILE)
    column, row = tile % columns * TILE + lanes % TILE, tile // columns * TILE + lanes // TILE
    x, y = _normalize_index(column, width, cutoff), _normalize_index(row, height, cutoff)
    return row * width + column, x, y, (column < width) & (row < height)


@triton.jit
def _locate_texels(
    inverse_pose: tl.tensor, x: tl.tensor, y: tl.tensor, side: tl.tensor, in_image: tl.tensor
) -> tuple[tl.tensor, ...]:
    u, v = _map_to_texture(inverse_pose, x, y, side)
    inside = in_image & (u > 0) & (u < side - 2) & (v > 0) & (v < side - 2)
    u, v = tl.where(inside, u, 0), tl.where(inside, v, 0)
    column, row = u.to(tl.int32), v.to(tl.int32)
    return 2 * (row * side + column), u - column.to(u.dtype), v - row.to(v.dtype), inside


@triton.jit
def _sample_bilinear(
    texel: tl.tensor, side: tl.tensor, u_fraction: tl.tensor, v_fraction: tl.tensor, mask: tl.tensor
) -> tuple[tl.tensor, ...]:
    upper_left, lower_left = tl.load(texel, mask, 0), tl.load(texel + 2 * side, mask, 0)
    upper_slope = tl.load(texel + 2, mask, 0) - upper_left
    lower_slope = tl.load(texel + 2 * side + 2, mask, 0) - lower_left
    upper = upper_left + u_fraction * upper_slope
    v_slope = lower_left + u_fraction * lower_slope - upper
    return (
        upper + v_fraction * v_slope,
        upper_slope + v_fraction * (lower_slope - upper_slope),
        v_slope,
    )


@triton.jit
def _scatter_bilinear(
    texel: tl.tensor,
    side: tl.tensor,
    u_fraction: tl.tensor,
    v_fraction: tl.tensor,
    gradient: tl.tensor,
    mask: tl.tensor,
) -> None:
    lower = gradient * v_fraction
    upper = gradient - lower
    tl.atomic_add(texel, upper - upper * u_fraction, mask, sem="relaxed")
    tl.atomic_add(texel + 2, upper * u_fraction, mask, sem="relaxed")
    tl.atomic_add(texel + 2 * side, lower - lower * u_fraction, mask, sem="relaxed")
    tl.atomic_add(texel + 2 * side + 2, lower * u_fraction, mask, sem="relaxed")


@triton.jit
def _store_sums(pointer: tl.tensor, first: tl.tensor, second: tl.tensor, third: tl.tensor) -> None:
    tl.store(pointer, tl.sum(first))
    tl.store(pointer + 1, tl.sum(second))
    tl.store(pointer + 2, tl.sum(third))


@triton.jit
def _evaluate_gaussian(
    pixel: tl.tensor,
    plane: tl.tensor,
    colour: tl.tensor,
    value: tl.tensor,
    constants: tl.tensor,
    mask: tl.tensor,
) -> tuple[tl.tensor, ...]:
    """Returns the Gaussian of the colour error, and that error in each channel."""
    red = tl.load(pixel, mask, 0) - tl.load(colour) * value
    green = tl.load(pixel + plane, mask, 0) - tl.load(colour + 1) * value
    blue = tl.load(pixel + 2 * plane, mask, 0) - tl.load(colour + 2) * value
    exponent = -tl.load(constants + 2) * (red * red + green * green + blue * blue)
    return tl.exp(tl.maximum(exponent, -40.0)), red, green, blue


@triton.jit(do_not_specialize=["subparts", "maps", "height", "width", "side"])
def forward(
    image: tl.tensor,
    inverse_pose: tl.tensor,
    weights: tl.tensor,
    colour: tl.tensor,
    textures: tl.tensor,
    bounds: tl.tensor,
    constants: tl.tensor,
    result: tl.tensor,
    subparts: tl.tensor,
    maps: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    side: tl.tensor,
    MIXTURE: tl.constexpr,
) -> None:
    b, tile, cutoff = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.load(constants)
    channel = tl.program_id(2) * CHANNELS + tl.arange(0, CHANNELS)[:, None]
    pixel, x, y, in_image = _get_tile_pixels(tile, height, width, cutoff)
    total = tl.zeros((CHANNELS, TILE * TILE), cutoff.dtype)
    for k in range(subparts):
        instance = b * subparts + k
        if _tile_overlaps(
            inverse_pose + 6 * instance, bounds + 4 * k, tile, height, width, side, cutoff
        ):
            texel, u_fraction, v_fraction, inside = _locate_texels(
                inverse_pose + 6 * instance, x, y, side, in_image
            )
            texel += 2 * k * side * side
            visibility = _sample_bilinear(textures + texel, side, u_fraction, v_fraction, inside)[0]
            is_visible = inside & (visibility > cutoff)
            weight = tl.where(is_visible, visibility - cutoff, 0)
            if MIXTURE:
                value = _sample_bilinear(
                    textures + texel + 1, side, u_fraction, v_fraction, is_visible
                )[0]
                value = tl.where(visibility < tl.load(constants + 1), -1, value)
                rgb = image + 3 * b * height * width + pixel
                gaussian = _evaluate_gaussian(
                    rgb, height * width, colour + 3 * instance, value, constants, is_visible
                )[0]
                weight *= tl.load(weights + instance)
                total += tl.where(channel == 0, (weight * gaussian)[None, :], weight[None, :])
            else:
                total += (
                    tl.load(weights + instance * maps + channel, channel < maps, 0)
                    * weight[None, :]
                )
    offsets = (b * maps + channel) * height * width + pixel[None, :]
    tl.store(result + offsets, total, (channel < maps) & in_image[None, :])


@triton.jit(do_not_specialize=["subparts", "maps", "height", "width", "side"])
def backward(
    image: tl.tensor,
    inverse_pose: tl.tensor,
    weights: tl.tensor,
    colour: tl.tensor,
    textures: tl.tensor,
    bounds: tl.tensor,
    constants: tl.tensor,
    d_result: tl.tensor,
    d_inverse_pose: tl.tensor,
    d_weights: tl.tensor,
    d_colour: tl.tensor,
    d_textures: tl.tensor,
    subparts: tl.tensor,
    maps: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    side: tl.tensor,
    MIXTURE: tl.constexpr,
) -> None:
    instance, cutoff = tl.program_id(0).to(tl.int64), tl.load(constants)
    b, k, pixels = instance // subparts, instance % subparts, height * width
    half_side = (side - 3).to(cutoff.dtype) / 2
    # Sums stay in their lanes until the last tile, since summing across lanes stalls them all.
    zeros = tl.zeros((TILE * TILE,), cutoff.dtype)
    d_subpart_presence, d_red, d_green, d_blue = zeros, zeros, zeros, zeros
    du_x, du_y, du_1, dv_x, dv_y, dv_1 = zeros, zeros, zeros, zeros, zeros, zeros
    for tile in range(tl.cdiv(height, TILE) * tl.cdiv(width, TILE)):
        if _tile_overlaps(
            inverse_pose + 6 * instance, bounds + 4 * k, tile, height, width, side, cutoff
        ):
            pixel, x, y, in_image = _get_tile_pixels(tile, height, width, cutoff)
            offset, u_fraction, v_fraction, inside = _locate_texels(
                inverse_pose + 6 * instance, x, y, side, in_image
            )
            texel = offset + 2 * k * side * side
            visibility, visibility_du, visibility_dv = _sample_bilinear(
                textures + texel, side, u_fraction, v_fraction, inside
            )
            is_visible = inside & (visibility > cutoff)
            weight = tl.where(is_visible, visibility - cutoff, 0)
            d_maps = d_result + b * maps * pixels + pixel
            du, dv, d_visibility = zeros, zeros, zeros
            if MIXTURE:
                value, value_du, value_dv = _sample_bilinear(
                    textures + texel + 1, side, u_fraction, v_fraction, is_visible
                )
                gated = visibility < tl.load(constants + 1)
                value, colour_pointer, subpart_presence = (
                    tl.where(gated, -1, value),
                    colour + 3 * instance,
                    tl.load(weights + instance),
                )
                gaussian, red, green, blue = _evaluate_gaussian(
                    image + 3 * b * pixels + pixel,
                    pixels,
                    colour_pointer,
                    value,
                    constants,
                    is_visible,
                )
                d_gaussian_weight = tl.load(d_maps, is_visible, 0) * gaussian
                d_weight = d_gaussian_weight + tl.load(d_maps + pixels, is_visible, 0)
                d_visibility += d_weight * subpart_presence
                d_mean = d_gaussian_weight * weight * subpart_presence * 2 * tl.load(constants + 2)
                error_dot_colour = (
                    red * tl.load(colour_pointer)
                    + green * tl.load(colour_pointer + 1)
                    + blue * tl.load(colour_pointer + 2)
                )
                d_value = tl.where(gated, 0, d_mean * error_dot_colour)
                d_subpart_presence += d_weight * weight
                d_red += d_mean * red * value
                d_green += d_mean * green * value
                d_blue += d_mean * blue * value
                _scatter_bilinear(
                    d_textures + texel + 1, side, u_fraction, v_fraction, d_value, is_visible
                )
                du += d_value * value_du
                dv += d_value * value_dv
            else:
                for part in range(maps):
                    d_map = tl.load(d_maps + part * pixels, is_visible, 0)
                    d_visibility += d_map * tl.load(weights + instance * maps + part)
                    tl.atomic_add(
                        d_weights + instance * maps + part, tl.sum(d_map * weight), sem="relaxed"
                    )
            _scatter_bilinear(
                d_textures + texel, side, u_fraction, v_fraction, d_visibility, is_visible
            )
            du, dv = (
                half_side * (du + d_visibility * visibility_du),
                half_side * (dv + d_visibility * visibility_dv),
            )
            du_x, du_y, du_1 = du_x + du * x, du_y + du * y, du_1 + du
            dv_x, dv_y, dv_1 = dv_x + dv * x, dv_y + dv * y, dv_1 + dv
    _store_sums(d_inverse_pose + 6 * instance, du_x, du_y, du_1)
    _store_sums(d_inverse_pose + 6 * instance + 3, dv_x, dv_y, dv_1)
    if MIXTURE:
        tl.store(d_weights + instance, tl.sum(d_subpart_presence))
        _store_sums(d_colour + 3 * instance, d_red, d_green, d_blue)
