//! What an executable is made from, which is also its serialized form.
//!
//! That is [`MAGIC`], the version and a body. In version 1 the body is a [`Source`] with its length. In version 2 it
//! is [`sealed`], and goes on with [`BUILD`] and that build's plan, if there is one.

use std::fmt::Display;

use prost::Message;
use vulkhlo::{Error, Result};
use vulkhlo_core::read::read_module;
use vulkhlo_core::stablehlo::{PerDevice, read_per_device};
use vulkhlo_vulkan::KeptPlan;

use crate::python;

const MAGIC: &[u8] = b"vulkhlo executable\0";
const VERSION: u8 = 2;
const BUILD: &str = env!("VULKHLO_BUILD");

/// A program and its options.
#[derive(Message)]
pub struct Source {
    /// An encoded `CompileOptionsProto`.
    #[prost(bytes = "vec", tag = "1")]
    pub options: Vec<u8>,
    /// Whether `code` is an `HloModuleProto`, and not StableHLO.
    #[prost(bool, tag = "2")]
    is_hlo: bool,
    #[prost(bytes = "vec", tag = "3")]
    code: Vec<u8>,
    /// One device's part of `code`, if a partitioner has made it.
    #[prost(bytes = "vec", optional, tag = "4")]
    partitioned: Option<Vec<u8>>,
}

impl Source {
    pub fn new(format: &[u8], code: &[u8], options: &[u8]) -> Result<Self> {
        if format != b"mlir" && format != b"hlo" {
            let format = String::from_utf8_lossy(format);
            return Err(Error::unsupported(format!("the format {format:?} is not supported")).help("use mlir or hlo"));
        }
        Ok(Self { options: options.to_vec(), is_hlo: format == b"hlo", code: code.to_vec(), partitioned: None })
    }

    /// The best version of the program for several devices that can be read, down to the original, in which each device
    /// computes whatever is outside a `shard_map`.
    pub fn partition(self, partitions: usize) -> Result<Self> {
        if partitions == 1 || self.is_hlo {
            return Ok(self);
        }
        let mut stages = python::partition(&self.code, partitions)?.into_iter();
        let Some(propagated) = stages.next() else { return Ok(self) };
        let mut candidate =
            Self { options: self.options.clone(), is_hlo: false, code: propagated, partitioned: stages.next() };
        if candidate.partitioned.is_some() && candidate.read().is_ok() {
            return Ok(candidate);
        }
        candidate.partitioned = None;
        Ok(if candidate.read().is_ok() { candidate } else { self })
    }

    pub fn read(&self) -> Result<PerDevice> {
        if self.is_hlo {
            let module = read_module(&self.code, "module")?;
            return Ok(PerDevice {
                module,
                parameters: Vec::new(),
                results: Vec::new(),
                memory_kinds: Default::default(),
            });
        }
        let mut program = read_per_device(&self.code)?;
        if let Some(partitioned) = &self.partitioned {
            let module = read_per_device(partitioned)?.module;
            let (ours, theirs) = (program.module.entry(), module.entry());
            if !ours.parameter_types().eq(theirs.parameter_types()) || ours.result_type() != theirs.result_type() {
                return Err(Error::invalid("the partitioned program's types are not those that its shardings imply"));
            }
            program.module = module;
        }
        Ok(program)
    }

    /// Whether each device computes only its share outside a `shard_map` too.
    pub fn is_split(&self) -> bool {
        self.is_hlo || self.partitioned.is_some()
    }

    pub fn serialize(&self, kept: Option<&KeptPlan>) -> Vec<u8> {
        let plan = kept.and_then(|KeptPlan { key, plan }| postcard::to_allocvec(&(key, plan)).ok());
        let plan = plan.map(|plan| [BUILD.as_bytes(), &plan].concat()).unwrap_or_default();
        sealed(&[self.encode_length_delimited_to_vec(), plan].concat())
    }

    /// The source, and its plan if this build stored one.
    pub fn deserialize(bytes: &[u8]) -> Result<(Self, Option<KeptPlan>)> {
        let refusal = |what: String| Error::invalid(what).help("compile the program again");
        let damaged = |cause: &dyn Display| refusal(format!("the serialized executable is damaged: {cause}"));
        let mut body = match bytes.strip_prefix(MAGIC) {
            Some([1, body @ ..]) => body,
            Some([VERSION, rest @ ..]) => unsealed(rest).ok_or_else(|| damaged(&"its length or checksum is wrong"))?,
            Some([version, ..]) => {
                return Err(refusal(format!("the executable has the version {version}, not {VERSION} or older")));
            }
            _ => return Err(refusal("these bytes are not an executable of vulkhlo".into())),
        };
        let source = Self::decode_length_delimited(&mut body).map_err(|error| damaged(&error))?;
        let plan = body.strip_prefix(BUILD.as_bytes()).filter(|_| bytes[MAGIC.len()] == VERSION);
        let kept = plan.and_then(|plan| postcard::from_bytes(plan).ok()).map(|(key, plan)| KeptPlan { key, plan });
        Ok((source, kept))
    }
}

/// An executable of this version: the body's length in 8 bytes and its CRC-32 come before it.
fn sealed(body: &[u8]) -> Vec<u8> {
    [MAGIC, &[VERSION], &(body.len() as u64).to_le_bytes(), &crc32fast::hash(body).to_le_bytes(), body].concat()
}

/// The body, from what follows the version.
fn unsealed(bytes: &[u8]) -> Option<&[u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    let body = rest.get(..usize::try_from(u64::from_le_bytes(*length)).ok()?)?;
    (crc32fast::hash(body) == u32::from_le_bytes(*checksum)).then_some(body)
}

#[cfg(test)]
mod tests {
    use vulkhlo_vulkan::Device;

    use super::*;

    fn program(op: &str) -> Source {
        let code = format!(
            "func.func @main(%x: tensor<?x3xf32>, %y: tensor<3xf32>) -> (tensor<?x3xf32>, tensor<3xf32>, tensor<ui32>) {{
               %c = stablehlo.constant dense<[1.0, 2.0, 3.0]> : tensor<3xf32>
               %a = stablehlo.exponential %x : tensor<?x3xf32>
               %b = stablehlo.{op} %y, %c : tensor<3xf32>
               %r = stablehlo.replica_id : tensor<ui32>
               return %a, %b, %r : tensor<?x3xf32>, tensor<3xf32>, tensor<ui32>
             }}"
        );
        Source::new(b"mlir", code.as_bytes(), b"options").unwrap()
    }

    #[test]
    fn a_stored_plan_is_used_only_by_its_build_and_on_its_target() {
        let device = Device::best().unwrap();
        let [sum, product] = ["add", "multiply"].map(|op| program(op).read().unwrap().module);
        let shown = |module, kept| format!("{:#}", device.plan_unless_kept(module, kept).unwrap().plan);
        let kept = device.plan_unless_kept(&sum, None).unwrap();
        let bytes = program("add").serialize(Some(&kept));
        let stored = Source::deserialize(&bytes).unwrap().1.unwrap();
        assert_eq!(format!("{stored:?}"), format!("{kept:?}"));

        // With another module, the plan shows whether the compiler ran.
        assert_ne!(shown(&sum, None), shown(&product, None));
        assert_eq!(shown(&product, Some(stored.clone())), shown(&sum, None));
        assert_eq!(shown(&product, Some(KeptPlan { key: "another GPU".into(), ..stored })), shown(&product, None));

        let mut body = unsealed(&bytes[MAGIC.len() + 1..]).unwrap().to_vec();
        let build = body.windows(BUILD.len()).position(|part| part == BUILD.as_bytes()).unwrap();
        body[build] ^= 1;
        assert!(Source::deserialize(&sealed(&body)).unwrap().1.is_none());
    }

    #[test]
    fn only_whole_executables_of_known_versions_are_read() {
        let mut bytes = Source::new(b"mlir", b"code", b"options").unwrap().serialize(None);
        let first_version = b"vulkhlo executable\0\x01\x0f\x0a\x07options\x1a\x04code";
        for stored in [&bytes[..], first_version] {
            assert_eq!(Source::deserialize(stored).unwrap().0.serialize(None), bytes);
            assert!((0..stored.len()).all(|length| Source::deserialize(&stored[..length]).is_err()));
        }
        for bit in 0..8 * bytes.len() {
            let mut damaged = bytes.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(Source::deserialize(&damaged).is_err());
        }
        bytes[MAGIC.len()] += 1;
        assert!(Source::deserialize(&bytes).unwrap_err().to_string().contains("version 3, not 2"));
    }
}
