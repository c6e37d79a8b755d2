//! How an array is divided among devices.

use super::{BinaryOp, Builder, Value};
use crate::error::{Result, ensure};
use crate::shape::{ArrayShape, Dims, ElementType, inverse_permutation};

/// How an array is divided among the devices of a mesh, which are numbered from 0.
///
/// The array is cut into equal tiles, and each tile may be the sum of several partial ones. These are
/// its shards, numbered by tile in row-major order and then by term. Their *stack* is an array with one
/// more leading dimension, which has an entry for each shard.
///
/// Cut `f32[8,6]` into 2 by 3 tiles, and its stack is `f32[6,4,2]`. On 12 devices there are two copies of
/// it, such as `[0, 1, 2, 3, 4, 5]` and `[6, 7, 8, 9, 10, 11]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sharding {
    tiles: Dims,
    terms: usize,
    copies: Vec<Vec<usize>>,
}

impl Sharding {
    /// Each of `devices` must be in one copy.
    pub(crate) fn new(
        tiles: Dims,
        terms: usize,
        copies: Vec<Vec<usize>>,
        devices: usize,
    ) -> Result<Self> {
        let shards = tiles.iter().fold(terms, |count, &tiles| count.saturating_mul(tiles));
        let mut listed = copies.concat();
        listed.sort_unstable();
        ensure!(
            copies.iter().all(|copy| copy.len() == shards) && listed.into_iter().eq(0..devices),
            "a sharding must name each of the module's {devices} device(s) once"
        );
        Ok(Self { tiles, terms, copies })
    }

    /// Every device has the whole array.
    pub(crate) fn replicated(rank: usize, devices: usize) -> Self {
        let copies = (0..devices).map(|device| vec![device]).collect();
        Self { tiles: Dims::from_elem(1, rank), terms: 1, copies }
    }

    /// The number of tiles along each dimension.
    pub fn tiles(&self) -> &[usize] {
        &self.tiles
    }

    /// How many shards add up to one tile. It is 1 unless JAX calls the array unreduced.
    pub fn terms(&self) -> usize {
        self.terms
    }

    /// For each complete copy of the array, the device of each shard.
    pub fn copies(&self) -> &[Vec<usize>] {
        &self.copies
    }

    /// The number of different shards.
    pub fn shard_count(&self) -> usize {
        self.tiles.iter().product::<usize>() * self.terms
    }

    pub(crate) fn is_divided(&self) -> bool {
        self.shard_count() > 1
    }

    /// The shard that each device has.
    pub fn shards_of_devices(&self) -> Vec<usize> {
        let mut shards = vec![0; self.copies.len() * self.shard_count()];
        for copy in &self.copies {
            for (shard, &device) in copy.iter().enumerate() {
                shards[device] = shard;
            }
        }
        shards
    }

    /// Whether an array can be cut into these tiles.
    pub(crate) fn divides(&self, whole: &ArrayShape) -> bool {
        whole.is_static()
            && whole.rank() == self.tiles.len()
            && whole.dims().iter().zip(&self.tiles).all(|(size, &tiles)| size.is_multiple_of(tiles))
    }

    /// The dimensions of the stack of an array.
    pub(crate) fn stack_dims(&self, whole: &ArrayShape) -> Result<Dims> {
        ensure!(self.divides(whole), "{whole} cannot be cut into {:?} equal tiles", self.tiles);
        let shard = whole.dims().iter().zip(&self.tiles).map(|(size, tiles)| size / tiles);
        Ok([self.shard_count()].into_iter().chain(shard).collect())
    }

    /// Dimensions that part each tiled one into its tiles and what is inside them, and the order of those
    /// that brings all tiles to the front.
    fn parted(&self, shard: &[usize]) -> (Dims, Dims) {
        let (mut dims, mut across, mut inside) = (Dims::new(), Dims::new(), Dims::new());
        for (&tiles, &size) in self.tiles.iter().zip(shard) {
            if tiles > 1 {
                across.push(dims.len());
                dims.push(tiles);
            }
            inside.push(dims.len());
            dims.push(size);
        }
        across.extend(inside);
        (dims, across)
    }

    /// Adds the instructions that make an array's stack. A tile's first term is all of it.
    pub(crate) fn stack<'b>(&self, builder: &'b Builder, whole: Value<'b>) -> Result<Value<'b>> {
        let shape = whole.shape()?.try_array()?.clone();
        let stack_dims = self.stack_dims(&shape)?;
        let (parted, order) = self.parted(&stack_dims[1..]);
        let mut tiles = whole.reshape(&parted).transpose(&order);
        if self.terms > 1 {
            let (count, size) = (stack_dims[0] / self.terms, stack_dims[1..].iter().product());
            let zero = builder.scalar(shape.element_type(), 0.0);
            let padding = [(0, 0, 0), (0, self.terms as i64 - 1, 0), (0, 0, 0)];
            tiles = tiles.reshape(&[count, 1, size]).pad(zero, &padding);
        }
        Ok(tiles.reshape(&stack_dims))
    }

    /// Adds the instructions that make an array of its stack.
    pub(crate) fn unstack<'b>(&self, builder: &'b Builder, stack: Value<'b>) -> Result<Value<'b>> {
        let shape = stack.shape()?.try_array()?.clone();
        let (ty, shard) = (shape.element_type(), &shape.dims()[1..]);
        ensure!(
            shard.len() == self.tiles.len(),
            "a sharding of {} dimension(s) does not fit shards of {shard:?}",
            self.tiles.len()
        );
        let mut tiles = stack;
        if self.terms > 1 {
            let dims = [self.shard_count() / self.terms, self.terms, shard.iter().product()];
            let sum = if ty == ElementType::Pred { BinaryOp::Or } else { BinaryOp::Add };
            let (zero, add) = (builder.scalar(ty, 0.0), builder.binary_function(sum, ty));
            tiles = tiles.reshape(&dims).reduce(zero, &[1], add);
        }
        let (parted, order) = self.parted(shard);
        let tiles_first = Dims::from_iter(order.iter().map(|&dimension| parted[dimension]));
        let whole =
            Dims::from_iter(shard.iter().zip(&self.tiles).map(|(size, tiles)| size * tiles));
        Ok(tiles.reshape(&tiles_first).transpose(&inverse_permutation(&order)).reshape(&whole))
    }
}
