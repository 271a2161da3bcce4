//! The short forms of ops. Most are operands and `keyword = value` clauses, then attributes, then a type.

use super::{Argument, Parser, Parts};
use crate::stablehlo::names::op_name;
use crate::stablehlo::tree::{Attr, Dict, Region, Ty};
use crate::{Error, Result};

/// The attribute that a keyword in an op's short form stands for.
fn attribute_name<'a>(op: &str, keyword: &'a str) -> &'a str {
    match (op.strip_prefix("stablehlo.").unwrap_or(op), keyword) {
        ("iota" | "dynamic_iota", "dim") => "iota_dimension",
        (_, "dim") => "dimension",
        ("transpose", "dims") => "permutation",
        ("reverse", "dims") => "dimensions",
        (_, "dims") => "broadcast_dimensions",
        ("broadcast", "sizes") => "broadcast_sizes",
        (_, "sizes") => "slice_sizes",
        ("rng_bit_generator", "algorithm") => "rng_algorithm",
        (_, "distribution") => "rng_distribution",
        (_, "low") => "edge_padding_low",
        (_, "high") => "edge_padding_high",
        (_, "interior") => "interior_padding",
        (_, "type") => "fft_type",
        (_, "length") => "fft_length",
        (_, "config") => "einsum_config",
        (_, "precision") => "precision_config",
        (_, "stride") => "window_strides",
        (_, "pad") => "padding",
        (_, "lhs_dilate") => "lhs_dilation",
        (_, "rhs_dilate") => "rhs_dilation",
        (_, "reverse") => "window_reversal",
        _ => keyword,
    }
}

impl<'a> Parser<'a> {
    pub(super) fn short_form(&mut self, op: &str, parts: &mut Parts) -> Result<()> {
        match op {
            "builtin.module" => self.module(parts),
            "func.func" => self.function(parts),
            "func.return" | "stablehlo.return" | "sdy.return" => self.terminator(parts),
            "stablehlo.constant" | "chlo.constant" | "sdy.constant" | "arith.constant" => self.constant(parts),
            "stablehlo.while" => self.while_loop(parts),
            "stablehlo.reduce" => self.reduce(parts),
            "chlo.scan" => self.scan(parts),
            "sdy.mesh" => self.mesh_definition(parts),
            "sdy.manual_computation" | "sdy.named_computation" => self.shardy_computation(parts),
            _ => self.plain_form(op, parts),
        }
    }

    fn plain_form(&mut self, op: &str, parts: &mut Parts) -> Result<()> {
        if !matches!(op.split_once('.'), Some(("stablehlo" | "chlo" | "mhlo" | "sdy" | "func" | "builtin", _))) {
            return Err(crate::stablehlo::unknown_op(op));
        }
        self.lead_in(op, parts)?;
        let mut parentheses = 0;
        while self.s.peek() != b':' {
            match self.s.peek() {
                b'%' => parts.operands.push(self.operand()?),
                b'{' => self.optional_attributes(parts)?,
                b'(' if op == "stablehlo.composite" => parts.regions = self.regions()?,
                b'(' if parentheses == 0 => parentheses += self.s.advance(1).len(),
                b')' if op == "stablehlo.optimization_barrier" => return self.s.expect(")"),
                b',' | b')' => _ = self.s.advance(1),
                b'[' if op == "stablehlo.slice" => self.slice_ranges(parts)?,
                b'[' if op == "stablehlo.get_tuple_element" => {
                    self.s.expect("[")?;
                    parts.set("index", Attr::Int(self.s.digits()?));
                    self.s.expect("]")?;
                }
                b'<' => parts.set("sharding", self.sharding()?),
                _ => self.clause(op, parts)?,
            }
        }
        self.s.expect(":")?;
        parts.result_types = self.signature(op)?;
        Ok(())
    }

    /// What stands before the operands.
    fn lead_in(&mut self, op: &str, parts: &mut Parts) -> Result<()> {
        match op {
            "func.call" => parts.set("callee", self.attribute()?),
            "stablehlo.custom_call" => parts.set("call_target_name", self.attribute()?),
            "stablehlo.composite" => parts.set("name", self.attribute()?),
            "stablehlo.compare" => parts.set("comparison_direction", self.attribute()?),
            _ => {}
        }
        Ok(())
    }

    /// The result types, from what follows the `:`.
    fn signature(&mut self, op: &str) -> Result<Vec<Ty>> {
        if self.s.peek() == b'(' {
            return self.function_type();
        }
        let mut types = self.bare_types()?;
        Ok(match op {
            _ if self.s.eat("->") || self.s.eat_word("to") => self.result_types()?,
            "stablehlo.optimization_barrier" => types,
            "sdy.sharding_group" => Vec::new(),
            _ => types.split_off(types.len() - 1),
        })
    }

    fn clause(&mut self, op: &str, parts: &mut Parts) -> Result<()> {
        let keyword = self.s.word().map_err(|_| self.s.expected("an operand, an attribute or `:`"))?;
        if op == "stablehlo.compare" {
            parts.set("compare_type", Attr::Str(keyword.into()));
            return Ok(());
        }
        self.s.expect("=")?;
        match keyword {
            "batching_dims" | "contracting_dims" => {
                let role = keyword.trim_end_matches("_dims");
                parts.set(&format!("lhs_{role}_dimensions"), self.attribute()?);
                self.s.expect("x")?;
                parts.set(&format!("rhs_{role}_dimensions"), self.attribute()?);
            }
            "format" => {
                for (letter, name) in [("e", "exponent_bits"), ("m", "mantissa_bits")] {
                    self.s.expect(letter)?;
                    parts.set(name, Attr::Int(self.s.digits()?));
                }
            }
            "dim_numbers" => parts.extend(&self.convolution_axes()?)?,
            "window" => {
                for (keyword, value) in self.dictionary()?.0.iter() {
                    parts.set(attribute_name(op, keyword), value.clone());
                }
            }
            "sharding" => parts.set(keyword, self.sharding()?),
            "algorithm" if self.s.peek() == b'<' => parts.extend(&self.fields("<", ">")?)?,
            _ => parts.set(attribute_name(op, keyword), self.untyped_attribute()?),
        }
        Ok(())
    }

    /// `[start:limit, start:limit:stride]`.
    fn slice_ranges(&mut self, parts: &mut Parts) -> Result<()> {
        let ranges = self.list("[", "]", |p| {
            let start = p.s.digits()?;
            p.s.expect(":")?;
            let limit = p.s.digits()?;
            Ok([start, limit, if p.s.eat(":") { p.s.digits()? } else { 1 }])
        })?;
        for (i, name) in ["start_indices", "limit_indices", "strides"].into_iter().enumerate() {
            parts.set(name, Attr::List(ranges.iter().map(|range| Attr::Int(range[i])).collect()));
        }
        Ok(())
    }

    fn keyword_attributes(&mut self, parts: &mut Parts) -> Result<()> {
        if self.s.eat_word("attributes") { self.optional_attributes(parts) } else { Ok(()) }
    }

    fn module(&mut self, parts: &mut Parts) -> Result<()> {
        if self.s.peek() == b'@' {
            parts.set("sym_name", self.attribute()?);
        }
        self.keyword_attributes(parts)?;
        parts.regions.push(self.region(Vec::new())?);
        Ok(())
    }

    fn function(&mut self, parts: &mut Parts) -> Result<()> {
        if self.s.peek() != b'@' {
            parts.set("sym_visibility", Attr::Str(self.s.word()?.into()));
        }
        parts.set("sym_name", Attr::Str(self.s.symbol()?.into()));
        let arguments = self.arguments()?;
        parts.set("arg_attrs", Attr::List(arguments.iter().map(|each| Attr::Dict(each.attrs.clone())).collect()));
        if self.s.eat("->") {
            let result = |p: &mut Self| {
                p.ty()?;
                Ok(Attr::Dict(if p.s.peek() == b'{' { p.dictionary()? } else { Dict::default() }))
            };
            match self.s.peek() {
                b'(' => parts.set("res_attrs", Attr::list(self.list("(", ")", result)?)),
                _ => _ = self.ty()?,
            }
        }
        self.keyword_attributes(parts)?;
        parts.regions.push(self.region(arguments)?);
        Ok(())
    }

    fn terminator(&mut self, parts: &mut Parts) -> Result<()> {
        self.optional_attributes(parts)?;
        while self.s.peek() == b'%' {
            parts.operands.push(self.operand()?);
            self.s.eat(",");
        }
        self.optional_attributes(parts)?;
        if self.s.eat(":") {
            self.bare_types()?;
        }
        Ok(())
    }

    fn constant(&mut self, parts: &mut Parts) -> Result<()> {
        if self.s.peek() == b'(' {
            return self.generic_form(parts);
        }
        self.optional_attributes(parts)?;
        let (value, ty) = match self.s.peek_word() {
            "dense" => self.s.word().and_then(|_| self.dense())?,
            "dense_resource" | "sparse" | "opaque" => self.s.word().and_then(|kind| self.other_elements(kind))?,
            _ => return Err(self.s.expected("`dense<...>`")),
        };
        parts.set("value", value);
        parts.result_types.push(ty);
        Ok(())
    }

    /// `(%name = %operand, ...) : types cond {...} do {...}`.
    fn while_loop(&mut self, parts: &mut Parts) -> Result<()> {
        let names = self.list("(", ")", |p| {
            let name = p.s.name_after("%")?;
            p.s.expect("=")?;
            parts.operands.push(p.operand()?);
            Ok(name)
        })?;
        if self.s.eat(":") {
            parts.result_types = self.bare_types()?;
        }
        self.keyword_attributes(parts)?;
        let location = self.locations.plain(None, self.s.span());
        let argument =
            |(&name, ty): (&&'a str, &Ty)| Argument { name, ty: ty.clone(), attrs: Dict::default(), location };
        let arguments: Vec<_> = names.iter().zip(&parts.result_types).map(argument).collect();
        for keyword in ["cond", "do"] {
            self.s.expect(keyword)?;
            parts.regions.push(self.region(arguments.clone())?);
        }
        Ok(())
    }

    /// `(%x init: %a), ... [applies op] across dimensions = [...] : type [reducer(%p, %q) ... {...}]`.
    fn reduce(&mut self, parts: &mut Parts) -> Result<()> {
        let mut inits = Vec::new();
        while self.s.eat("(") {
            parts.operands.push(self.operand()?);
            self.s.expect("init")?;
            self.s.expect(":")?;
            inits.push(self.operand()?);
            self.s.expect(")")?;
            self.s.eat(",");
        }
        parts.operands.extend(inits);
        let applied = if self.s.eat_word("applies") { Some(self.s.word()?) } else { None };
        ["across", "dimensions", "="].into_iter().try_for_each(|word| self.s.expect(word))?;
        parts.set("dimensions", self.attribute()?);
        self.optional_attributes(parts)?;
        self.s.expect(":")?;
        parts.result_types = self.function_type()?;
        let reducer = match applied {
            Some(op) => self.region_applying(&op_name(op), &parts.result_types)?,
            None => self.reducer()?,
        };
        parts.regions.push(reducer);
        Ok(())
    }

    /// The arguments are written in pairs, but the block takes all accumulators first.
    fn reducer(&mut self) -> Result<Region> {
        self.s.expect("reducer")?;
        let (mut accumulators, mut elements) = (Vec::new(), Vec::new());
        while self.s.peek() == b'(' {
            let pair = <[_; 2]>::try_from(self.arguments()?);
            let [accumulator, element] = pair.map_err(|_| self.s.error("a reducer's arguments come in pairs"))?;
            accumulators.push(accumulator);
            elements.push(element);
        }
        accumulators.extend(elements);
        self.region(accumulators)
    }

    fn region_applying(&mut self, op: &str, results: &[Ty]) -> Result<Region> {
        let scalar = match results {
            [Ty::Tensor(element, _)] => Ty::Tensor(*element, [].into()),
            [Ty::Quantized(_, it)] => Ty::Quantized(Ty::Tensor(it.storage, [].into()).into(), it.clone()),
            [other] => other.clone(),
            _ => return Err(Error::invalid("a reduction that `applies` an op has one result")),
        };
        let location = self.locations.plain(None, self.s.span());
        let arguments = vec![self.new_value(scalar.clone()), self.new_value(scalar.clone())];
        let operands = arguments.iter().map(|argument| argument.id).collect();
        let applied = self.finish(op, Parts { operands, result_types: vec![scalar], ..Parts::default() }, location);
        let returned = Parts { operands: vec![applied.results[0].id], ..Parts::default() };
        let operations = vec![applied, self.finish("stablehlo.return", returned, location)];
        Ok(Region { arguments, argument_locations: vec![location; 2], operations })
    }

    /// `(inputs) inits(carries) dimension=0 [attributes {...}] {...} : type`.
    fn scan(&mut self, parts: &mut Parts) -> Result<()> {
        let inputs = self.list("(", ")", Self::operand)?;
        self.s.expect("inits")?;
        let carries = self.list("(", ")", Self::operand)?;
        parts.set("operandSegmentSizes", Attr::list([&inputs, &carries].map(|it| Attr::Int(it.len() as i64)).into()));
        parts.operands = [inputs, carries].concat();
        ["dimension", "="].into_iter().try_for_each(|word| self.s.expect(word))?;
        parts.set("dimension", Attr::Int(self.s.digits()?));
        self.keyword_attributes(parts)?;
        parts.regions.push(self.region(Vec::new())?);
        self.s.expect(":")?;
        parts.result_types = self.function_type()?;
        Ok(())
    }

    fn mesh_definition(&mut self, parts: &mut Parts) -> Result<()> {
        parts.set("sym_name", Attr::Str(self.s.symbol()?.into()));
        self.s.expect("=")?;
        parts.set("mesh", self.mesh()?);
        self.optional_attributes(parts)
    }

    /// `<"name">(operands) keyword=value ... (arguments) {...} : type`.
    fn shardy_computation(&mut self, parts: &mut Parts) -> Result<()> {
        if self.s.peek() == b'<' {
            self.s.skip_brackets()?;
        }
        parts.operands = self.list("(", ")", Self::operand)?;
        while self.s.peek() != b'(' {
            let keyword = self.s.word()?;
            self.s.expect("=")?;
            parts.set(keyword, if keyword == "manual_axes" { self.axis_set()? } else { self.shardings()? });
        }
        let arguments = self.arguments()?;
        parts.regions.push(self.region(arguments)?);
        self.optional_attributes(parts)?;
        self.s.expect(":")?;
        parts.result_types = self.function_type()?;
        Ok(())
    }
}
