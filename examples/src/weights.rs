//! A checkpoint on the device.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::Path;

use vulkhlo::gguf::{BlockType, GgufFile};
use vulkhlo::{DeviceKind, ElementType, Error, FromRawBytes, PjRtBuffer, PjRtClient, Result, XlaBuilder, XlaOp};

/// The floating-point types that a model can run in, as an option.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Dtype {
    Bf16,
    F16,
    F32,
}

impl From<Dtype> for ElementType {
    fn from(dtype: Dtype) -> Self {
        match dtype {
            Dtype::Bf16 => Self::Bf16,
            Dtype::F16 => Self::F16,
            Dtype::F32 => Self::F32,
        }
    }
}

/// A weight in a computation, as it is stored.
pub struct Weight {
    pub stored: XlaOp,
    /// How it is quantized, if it is.
    pub blocks: Option<BlockType>,
}

impl Weight {
    /// The part of it at `indices` along its first axis, still as it is stored.
    pub fn take(&self, indices: &XlaOp) -> Result<Self> {
        Ok(Self { stored: self.stored.take(indices, 0)?, blocks: self.blocks })
    }

    /// Its values. Those of blocks are rounded to `decoded`, and others keep their type.
    pub fn values(&self, decoded: ElementType) -> Result<XlaOp> {
        match self.blocks {
            Some(ty) => ty.decode(&self.stored)?.convert(decoded.primitive_type()),
            None => Ok(self.stored.clone()),
        }
    }
}

/// Arrays by their names in the checkpoint, and how each is quantized.
pub struct Weights(pub HashMap<String, (PjRtBuffer, Option<BlockType>)>);

impl Weights {
    /// Uploads a safetensors checkpoint, and converts its arrays to `ty` on the device.
    pub fn load(client: &PjRtClient, path: &Path, ty: ElementType) -> Result<Self> {
        let mut converters = HashMap::new();
        let convert = |(name, weight): (String, PjRtBuffer)| {
            let shape = weight.on_device_shape()?;
            let array = vulkhlo::ArrayShape::try_from(&shape)?;
            if array.ty() == ty {
                return Ok((name, (weight, None)));
            }
            let converter = match converters.entry((array.ty(), array.dims().to_vec())) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let stored = XlaBuilder::new("convert").parameter_s(0, &shape, "weight")?;
                    new.insert(stored.convert(ty.primitive_type())?.build()?.compile(client)?)
                }
            };
            Ok((name, (converter.execute_b(&[weight])?.remove(0).remove(0), None)))
        };
        PjRtBuffer::read_safetensors(path, client)?.into_iter().map(convert).collect::<Result<_>>().map(Self)
    }

    /// Uploads tensors as they are in the file. `names` has the name to give each, and its name there.
    pub fn from_gguf(client: &PjRtClient, file: &GgufFile, names: Vec<(String, String)>) -> Result<Self> {
        let upload = |(ours, theirs): (String, String)| {
            let tensor = file.tensor(&theirs)?;
            Ok((ours, (tensor.read(client)?, tensor.block_type())))
        };
        names.into_iter().map(upload).collect::<Result<_>>().map(Self)
    }

    /// The array of this name.
    pub fn get(&self, name: &str) -> Result<&(PjRtBuffer, Option<BlockType>)> {
        self.0.get(name).ok_or_else(|| Error::invalid(format!("the checkpoint has no {name}")))
    }
}

/// Fails unless the device has memory for this many bytes of weights and of cache.
pub fn check_fit(client: &PjRtClient, weights: u64, cache: u64) -> Result<()> {
    let Some(device) = client.devices()[0].vulkan()? else { return Ok(()) };
    let memory = device.info().memory_bytes;
    // Older drivers for CPUs report a heap of a few gigabytes, whatever the host has.
    let is_nominal = device.info().kind == DeviceKind::Cpu && memory <= 4 << 30;
    if is_nominal || weights.saturating_add(cache) <= memory {
        return Ok(());
    }
    let (name, [weights, cache, memory]) = (&device.info().name, [weights, cache, memory].map(|it| it as f64 / 1e6));
    let what = format!("the weights take {weights:.0} MB and the cache {cache:.0} MB, but {name} has {memory:.0} MB");
    Err(Error::exhausted(what).help("use a smaller model or block type, or a smaller --context"))
}
