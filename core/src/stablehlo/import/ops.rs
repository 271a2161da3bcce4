//! The ops that hold no region, apart from those that move data or span devices.

use super::reductions::Window;
use super::values::Value;
use super::{Importer, exactly};
use crate::expand::{self, Tolerance};
use crate::ir::{
    BatchNorm, BinaryOp, ConvAxes, Convolution, Dim, Dot, Element, InstrId, Op, TriangularSolve, Type, UnaryOp,
};
use crate::stablehlo::names::{COMPARE_TYPES, DIRECTIONS, DISTRIBUTIONS, FFT_KINDS, RNG_ALGORITHMS, TRANSPOSES};
use crate::stablehlo::tree::{Attr, Dense, Dict, Operation, Ty};
use crate::stablehlo::unknown_op;
use crate::{Error, Result};

pub fn dims(attrs: &Dict, name: &str) -> Result<Vec<Dim>> {
    Ok(attrs.ints(name)?.into_iter().map(Dim::from).collect())
}

/// The op of this name that works on each element alone.
pub fn elementwise(name: &str, attrs: &Dict) -> Result<Option<Op>> {
    let bits = |name| attrs.index(name).map(|bits| u32::try_from(bits).unwrap_or(u32::MAX));
    Ok(Some(match name {
        "stablehlo.select" => Op::Select,
        "stablehlo.clamp" => Op::Clamp,
        "stablehlo.fma" => Op::Fma,
        "stablehlo.compare" => Op::Compare {
            direction: attrs.choice("comparison_direction", DIRECTIONS)?,
            total_order: attrs.get("compare_type").is_some() && attrs.choice("compare_type", COMPARE_TYPES)?,
        },
        "stablehlo.reduce_precision" => {
            Op::ReducePrecision { exponent_bits: bits("exponent_bits")?, mantissa_bits: bits("mantissa_bits")? }
        }
        _ => {
            let binary = BinaryOp::ALL.iter().find(|op| op.mlir_name() == name).copied().map(Op::Binary);
            return Ok(binary.or_else(|| UnaryOp::ALL.iter().find(|op| op.mlir_name() == name).copied().map(Op::Unary)));
        }
    }))
}

pub fn dot_of(op: &Operation) -> Result<Dot> {
    Ok(Dot {
        lhs_batch: op.attrs.axes("lhs_batching_dimensions")?,
        rhs_batch: op.attrs.axes("rhs_batching_dimensions")?,
        lhs_contracting: op.attrs.axes("lhs_contracting_dimensions")?,
        rhs_contracting: op.attrs.axes("rhs_contracting_dimensions")?,
        element: op.result_element()?,
    })
}

fn tolerance(accuracy: &Attr) -> Result<Tolerance> {
    let number = |value: &Attr| value.float().or_else(|_| value.int().map(|whole| whole as f64));
    let field = |name| Ok::<_, Error>(accuracy.entries()?.optional(name, number)?.unwrap_or(0.0));
    Ok(Tolerance { absolute: field("atol")?, relative: field("rtol")?, ulps: field("ulps")? })
}

impl<'t> Importer<'t> {
    #[inline(never)]
    pub(super) fn leaf(&mut self, op: &'t Operation, operands: Vec<Value>) -> Result<Vec<Value>> {
        if let Some(known) = self.fold(op, &operands) {
            return Ok(vec![known]);
        }
        match &*op.name {
            "stablehlo.constant" | "chlo.constant" | "sdy.constant" | "arith.constant" => {
                if let (Some(Attr::Elided), Some(stand_ins)) = (op.attrs.get("value"), self.elided) {
                    let (element, dims) = op.result_type()?.as_static()?;
                    let data = stand_ins.make_up(element, dims.clone())?;
                    return Ok(vec![Value::Constant(Dense { dims, data }.into())]);
                }
                return Ok(vec![Value::Constant(op.attrs.required("value", Attr::dense)?.clone())]);
            }
            "builtin.unrealized_conversion_cast"
            | "mhlo.copy"
            | "mhlo.domain"
            | "sdy.sharding_constraint"
            | "sdy.reshard"
            | "sdy.propagation_barrier"
            | "sdy.data_flow_edge" => return Ok(operands),
            "mhlo.add_dependency" => return Ok(exactly::<_, 2>(&operands)?[..1].to_vec()),
            "mhlo.topk" => {
                let largest = op.attrs.get("largest").is_none() || op.attrs.flag("largest")?;
                let operands = self.instrs(&operands)?;
                let top = self.add(Op::TopK { k: op.attrs.index("k")?.into(), largest }, &operands)?;
                return self.unpack(top, op.results.len());
            }
            "sdy.sharding_group" => return Ok(Vec::new()),
            "stablehlo.get_dimension_size" => return self.dimension_size(op, &operands).map(|size| vec![size]),
            "stablehlo.async_done" => {
                let future = self.instr(&exactly::<_, 1>(&operands)?[0])?;
                return self.members(future, op.results.len());
            }
            _ => {}
        }
        if let Some(results) = self.collective(op, &operands)? {
            return Ok(results);
        }
        let packed = if let Some(single) = elementwise(&op.name, &op.attrs)? {
            let mut operands = self.instrs(&operands)?;
            self.conform_all(&mut operands)?;
            self.add_elementwise(single, &op.attrs, &operands)?
        } else if let Some(moved) = self.movement(op, &operands)? {
            moved
        } else if op.name.starts_with("chlo.") {
            self.chlo(op, &operands)?
        } else {
            self.other(op, &operands)?
        };
        self.unpack(packed, op.results.len())
    }

    /// Adds an op of [`elementwise`], with what its attributes ask for beyond it.
    pub(super) fn add_elementwise(&mut self, op: Op, attrs: &Dict, operands: &[InstrId]) -> Result<InstrId> {
        let builder = &mut self.frame.builder;
        match (&op, attrs.optional("result_accuracy", tolerance)?, operands) {
            (Op::Compare { .. }, ..) => {
                expand::compare(builder, op, attrs.optional("compare_type", Attr::str)?.unwrap_or(""), operands)
            }
            (&Op::Unary(op), Some(tolerance), &[x]) => tolerance.build(builder, op, x),
            _ => builder.add(op, operands),
        }
    }

    fn dimension_size(&mut self, op: &Operation, operands: &[Value]) -> Result<Value> {
        let (ty, axis) = (self.type_of(&exactly::<_, 1>(operands)?[0]), op.attrs.index("dimension")?);
        let size = ty.as_tensor().and_then(|ty| ty.dims.get(axis));
        Ok(self.known_scalar(Element::S32, size.ok_or_else(|| Error::invalid(format!("{ty} has no axis {axis}")))?))
    }

    fn other(&mut self, op: &Operation, values: &[Value]) -> Result<InstrId> {
        let (attrs, mut operands) = (&op.attrs, self.instrs(values)?);
        let batch_norm = || -> Result<_> {
            let epsilon = attrs.required("epsilon", Attr::float)? as f32;
            Ok(BatchNorm { epsilon_bits: epsilon.to_bits(), feature_axis: attrs.index("feature_index")? })
        };
        let single = match op.name.strip_prefix("stablehlo.").ok_or_else(|| unknown_op(&op.name))? {
            "convert" => return self.convert(exactly::<_, 1>(&operands)?[0], op.result_element()?),
            "bitcast_convert" => {
                let (&[x], Ty::Tensor(to, dims)) = (exactly(&operands)?, op.result_type()?) else {
                    return Err(op.result_type()?.unsupported());
                };
                let last = (dims.len(), dims.last().copied().flatten());
                return expand::bitcast(&mut self.frame.builder, &mut self.computations, x, *to, last);
            }
            "uniform_quantize" | "uniform_dequantize" => return self.quantized(op, &operands),
            "dot" | "dot_general" => return self.dot(op, &operands),
            "convolution" => return self.convolution(op, &operands, dims(attrs, "padding")?),
            "dynamic_conv" => {
                let padding = self.known_sizes(&exactly::<_, 3>(values)?[2])?;
                return self.convolution(op, &operands[..2], padding);
            }
            "fft" => Op::Fft { kind: attrs.choice("fft_type", FFT_KINDS)?, lengths: dims(attrs, "fft_length")? },
            "cholesky" => Op::Cholesky { lower: attrs.flag("lower")? },
            "triangular_solve" => Op::TriangularSolve(TriangularSolve {
                left_side: attrs.flag("left_side")?,
                lower: attrs.flag("lower")?,
                unit_diagonal: attrs.flag("unit_diagonal")?,
                transpose_a: attrs.choice("transpose_a", TRANSPOSES)?,
            }),
            "batch_norm_inference" => Op::BatchNormInference(batch_norm()?),
            "batch_norm_training" => Op::BatchNormTraining(batch_norm()?),
            "batch_norm_grad" => Op::BatchNormGrad(batch_norm()?),
            "rng" => {
                let dims = self.result_sizes(op, &exactly::<_, 3>(values)?[2])?;
                operands.pop();
                Op::Rng { distribution: attrs.choice("rng_distribution", DISTRIBUTIONS)?, dims }
            }
            "rng_bit_generator" => match op.results.get(1).map(|bits| bits.ty.to_static_ir()).transpose()? {
                Some(Type::Tensor(ty)) => {
                    Op::RngBitGenerator { algorithm: attrs.choice("rng_algorithm", RNG_ALGORITHMS)?, ty }
                }
                _ => return Err(Error::invalid("its second result must be a tensor")),
            },
            "tuple" => Op::Tuple,
            "get_tuple_element" => Op::GetTupleElement(attrs.index("index")?),
            "optimization_barrier" => {
                operands = vec![self.pack(&operands)?];
                Op::OptimizationBarrier
            }
            "after_all" | "create_token" => Op::AfterAll,
            "replica_id" => Op::ReplicaId,
            "partition_id" => Op::PartitionId,
            _ => return Err(unknown_op(&op.name)),
        };
        self.add(single, &operands)
    }

    fn dot(&mut self, op: &Operation, operands: &[InstrId]) -> Result<InstrId> {
        let (&[lhs, rhs], attrs) = (exactly(operands)?, &op.attrs);
        let mut dot = dot_of(op)?;
        if &*op.name == "stablehlo.dot" {
            (dot.lhs_contracting, dot.rhs_contracting) = (vec![self.tensor(lhs)?.rank().saturating_sub(1)], vec![0]);
        }
        let rhs = self.conform_like(rhs, &dot.rhs_batch, lhs, &dot.lhs_batch)?;
        let rhs = self.conform_like(rhs, &dot.rhs_contracting, lhs, &dot.lhs_contracting)?;
        match attrs.str("accumulation_type") {
            Ok("f64") => expand::in_f64(&mut self.frame.builder, Op::Dot(dot.into()), &[lhs, rhs]),
            // An algorithm of several passes asks for nearly all of `f32`'s precision.
            Ok(_) if attrs.index("num_primitive_operations")? == 1 => {
                let named =
                    |name| Element::ALL.iter().copied().find(|it| attrs.str(name).is_ok_and(|ty| ty == it.mlir_name()));
                let types =
                    ["lhs_precision_type", "rhs_precision_type"].map(|name| named(name).unwrap_or(Element::F32));
                expand::in_halves(&mut self.frame.builder, Op::Dot(dot.into()), &[lhs, rhs], types)
            }
            _ => self.add(Op::Dot(dot.into()), &[lhs, rhs]),
        }
    }

    fn convolution(&mut self, op: &Operation, operands: &[InstrId], padding: Vec<Dim>) -> Result<InstrId> {
        let (&[x, weights], attrs) = (exactly(operands)?, &op.attrs);
        let axes = |operand: &str, batch: &str, feature: &str| -> Result<_> {
            Ok(ConvAxes {
                batch: attrs.index(&format!("{operand}_{batch}_dimension"))?,
                feature: attrs.index(&format!("{operand}_{feature}_dimension"))?,
                spatial: attrs.axes(&format!("{operand}_spatial_dimensions"))?,
            })
        };
        let (input, kernel) = (axes("input", "batch", "feature")?, axes("kernel", "output_feature", "input_feature")?);
        let (kernel_type, feature_groups) = (self.tensor(weights)?, attrs.index("feature_group_count")?);
        let size = |&axis: &usize| {
            kernel_type
                .dims
                .get(axis)
                .cloned()
                .ok_or_else(|| Error::invalid(format!("{kernel_type} has no axis {axis}")))
        };
        let window = Window {
            sizes: kernel.spatial.iter().map(size).collect::<Result<_>>()?,
            strides: dims(attrs, "window_strides")?,
            padding,
            base_dilations: dims(attrs, "lhs_dilation")?,
            window_dilations: dims(attrs, "rhs_dilation")?,
            reversed: dims(attrs, "window_reversal")?,
        };
        let x = self.conform_axes(x, [(input.feature, &(size(&kernel.feature)? * feature_groups))])?;
        let convolution = Convolution {
            input,
            kernel,
            output: axes("output", "batch", "feature")?,
            window: window.axes()?,
            feature_groups,
            batch_groups: attrs.index("batch_group_count")?,
            element: op.result_element()?,
        };
        self.add(Op::Convolution(convolution.into()), &[x, weights])
    }
}
