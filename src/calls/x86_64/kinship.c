// Decides which pieces are cold parts, and whose, and passes facts along the jumps between pieces.
#include "calls/plan_policy.h"
#include "calls/x86_64/atlas.h"

enum {
	MAX_CHAIN = 8,
	RECENT_LINKS = 4,
};

// An edge with both ends in pieces.
struct link {
	uint32_t from, to;
	uint8_t kind;
	bool to_middle;
};

struct claim {
	uint32_t owner;
	uint8_t strength;
	bool is_part;
};

// Whether flags are read before any jump's target. Any target may follow a call that never returns.
static bool runs_into_reader(const struct atlas *atlas, uint32_t start)
{
	for (uint32_t offset = start;
	     !bit_test(atlas->branched, offset) && !bit_test(atlas->taken, offset);) {
		struct instruction op = instruction_decode(atlas->text, offset, atlas->text->size);
		if (op.flags_read || op.kind != OP_PLAIN)
			return op.flags_read;
		offset += op.length;
	}
	return false;
}

static bool passes_flags(const struct atlas *atlas, const struct piece *piece)
{
	bool by_pointer =
		bit_test(atlas->taken, piece->start) || bit_test(atlas->stored, piece->start);
	return piece->facts & PIECE_FLAGS_BACK || (by_pointer && piece->facts & PIECE_FLAGS_IN);
}

// A function and its cold part are joined by many jumps, and one of each kind says it all.
static bool is_recent(const GArray *links, const struct link *link)
{
	for (size_t i = links->len - MIN(links->len, RECENT_LINKS); i < links->len; i++) {
		const struct link *known = &g_array_index(links, struct link, i);
		if (known->from == link->from && known->to == link->to &&
		    known->kind == link->kind && known->to_middle == link->to_middle)
			return true;
	}
	return false;
}

struct linking {
	struct atlas *atlas;
	GArray **links; // For each batch.
};

static void link_batch(void *context, size_t index)
{
	const struct linking *linking = context;
	struct atlas *atlas = linking->atlas;
	const GArray *edges = atlas->batches[index].transfers;
	GArray *links = linking->links[index] = g_array_new(false, false, sizeof(struct link));
	uint32_t to = NO_FUNCTION;
	for (size_t i = 0; i < edges->len; i++) {
		const struct edge *edge = &g_array_index(edges, struct edge, i);
		if (to == NO_FUNCTION || !piece_holds(&atlas->pieces[to], edge->to))
			to = atlas_piece_at(atlas, edge->to);
		if (to == NO_FUNCTION || atlas->functions[to].flags & FUNCTION_PLT)
			continue;
		uint32_t start = atlas->pieces[to].start;
		bool to_middle =
			edge->to > start && edge->to > instruction_after_endbr(atlas->text, start);
		struct link link = { edge->from, to, edge->kind, to_middle };
		if (edge->kind == EDGE_CALL_FOR_FLAGS)
			atlas->pieces[to].facts |= PIECE_FLAGS_OUT;
		else if (edge->kind == EDGE_RETURN_FOR_FLAGS)
			atlas->pieces[to].facts |=
				runs_into_reader(atlas, edge->to) ? PIECE_FLAGS_BACK : 0;
		else if (edge->from != NO_FUNCTION && !is_recent(links, &link))
			g_array_append_val(links, link);
	}
}

static GArray *find_links(struct atlas *atlas)
{
	g_autofree GArray **of_batches = g_new(GArray *, atlas->batch_count);
	atlas_each_batch(atlas, link_batch, &(struct linking){ atlas, of_batches });
	GArray *links = g_array_new(false, false, sizeof(struct link));
	for (uint32_t i = 0; i < atlas->batch_count; i++) {
		g_array_append_vals(links, of_batches[i]->data, of_batches[i]->len);
		g_array_unref(of_batches[i]);
	}
	return links;
}

// Compilers write a cold part's unwind data right after its owner's, and its code elsewhere.
static bool is_described_after(const struct atlas *atlas, uint32_t part, uint32_t owner)
{
	uint64_t fde = atlas->functions[owner].fde;
	size_t available = 0;
	const uint8_t *length = fde ? module_bytes(atlas->module, fde, &available) : NULL;
	return length && available >= 4 && part != owner + 1 &&
	       atlas->functions[part].fde == fde + 4 + signed_field(length, 4);
}

static bool may_be_part(const struct atlas *atlas, uint32_t index)
{
	return !atlas->verdicts[index].reason &&
	       !bit_test(atlas->called, atlas->pieces[index].start);
}

static void find_parts(const struct atlas *atlas, const GArray *links, struct claim *claims)
{
	for (uint32_t i = 0; i < atlas->piece_count; i++) {
		bool plainly = atlas->functions[i].flags & FUNCTION_COLD ||
			       atlas->pieces[i].facts & PIECE_IN_FRAME;
		claims[i] = (struct claim){ .owner = NO_FUNCTION,
					    .is_part = plainly && may_be_part(atlas, i) };
	}
	// Where a function has no frame, its nameless cold part looks much like a callee.
	for (size_t i = 0; i < links->len; i++) {
		const struct link *link = &g_array_index(links, struct link, i);
		uint32_t start = atlas->pieces[link->to].start;
		// Most linkers put all cold code first.
		bool credible = link->kind == EDGE_TABLE ? link->to < link->from :
							   !bit_test(atlas->stored, start);
		if (credible && !atlas->functions[link->to].symbol &&
		    may_be_part(atlas, link->to) && !bit_test(atlas->taken, start) &&
		    is_described_after(atlas, link->to, link->from))
			claims[link->to].is_part = true;
	}
}

static bool is_named_after(const struct atlas *atlas, uint32_t part, uint32_t owner)
{
	const char *name = atlas->functions[part].symbol, *base = atlas->functions[owner].symbol;
	return name && base && g_str_has_prefix(name, base) && name[strlen(base)] == '.';
}

static void stake(const struct atlas *atlas, struct claim *claims, uint32_t part, uint32_t other,
		  uint8_t strength)
{
	uint32_t owner = claims[other].is_part ? claims[other].owner : other;
	if (!claims[part].is_part || owner == NO_FUNCTION)
		return;
	if (is_named_after(atlas, part, owner))
		strength += 16;
	if (is_described_after(atlas, part, owner))
		strength += 8;
	if (strength > claims[part].strength) {
		claims[part].owner = owner;
		claims[part].strength = strength;
	}
}

// A jump to the start of a part proves least: compilers aim jumps that are never taken at empty
// labels, which lie at the start of whatever comes next.
static void find_owners(const struct atlas *atlas, const GArray *links, struct claim *claims)
{
	for (int round = 0; round < 2; round++) {
		for (size_t i = 0; i < links->len; i++) {
			const struct link *link = &g_array_index(links, struct link, i);
			bool direct = link->kind != EDGE_TABLE;
			stake(atlas, claims, link->to, link->from,
			      direct ? 2 + link->to_middle : 1);
			if (direct && link->to_middle)
				stake(atlas, claims, link->from, link->to, 4);
		}
	}
}

static enum reason judge_facts(uint32_t facts)
{
	if (facts & PIECE_SIGNAL_RETURN)
		return REASON_SIGNAL_RETURN;
	if (facts & PIECE_READ)
		return REASON_DATA;
	if (facts & PIECE_BROKEN)
		return REASON_UNDECODABLE;
	return facts & PIECE_ODD_STACK ? REASON_STACK : REASON_NONE;
}

static void join_parts(struct atlas *atlas, const struct claim *claims)
{
	const uint32_t own_facts = PIECE_IN_FRAME | PIECE_FLAGS_IN;
	for (uint32_t i = atlas->piece_count; i-- > 0;) {
		struct verdict *verdict = &atlas->verdicts[i];
		uint32_t owner = claims[i].owner;
		if (owner != NO_FUNCTION) {
			verdict->owner = owner;
			verdict->next_part = atlas->verdicts[owner].next_part;
			atlas->verdicts[owner].next_part = i;
			atlas->pieces[owner].facts |= atlas->pieces[i].facts & ~own_facts;
		}
		if (owner != NO_FUNCTION ||
		    (claims[i].is_part && atlas->functions[i].flags & FUNCTION_COLD))
			verdict->reason = REASON_COLD;
	}
}

static void judge_functions(struct atlas *atlas)
{
	bool wants_names = policy_wants_names(atlas->module);
	for (uint32_t i = 0; i < atlas->piece_count; i++) {
		struct verdict *verdict = &atlas->verdicts[i];
		const struct piece *piece = &atlas->pieces[i];
		if (!verdict->reason && wants_names && !atlas->functions[i].symbol)
			verdict->reason = REASON_UNNAMED_IN_LIBC;
		if (!verdict->reason)
			verdict->reason = judge_facts(piece->facts);
		if (!verdict->reason && piece->facts & PIECE_IN_FRAME)
			verdict->reason = REASON_STACK;
		if (!verdict->reason && passes_flags(atlas, piece))
			atlas->passes_flags = true;
	}
}

// Returns whether anything changed.
static bool pass_facts(struct atlas *atlas, const GArray *links)
{
	bool changed = false;
	for (size_t i = 0; i < links->len; i++) {
		const struct link *link = &g_array_index(links, struct link, i);
		uint32_t from = atlas->verdicts[link->from].owner;
		uint32_t to = atlas->verdicts[link->to].owner;
		if (from == to)
			continue;
		uint32_t passed = atlas->pieces[from].facts & (PIECE_RED_ZONE | PIECE_FLAGS_OUT);
		if (passed & ~atlas->pieces[to].facts) {
			atlas->pieces[to].facts |= passed;
			changed = true;
		}
		if (link->to_middle && link->kind != EDGE_TABLE)
			atlas->pieces[from].facts |= atlas->pieces[to].facts & PIECE_RED_ZONE;
	}
	return changed;
}

void kinship_settle(struct atlas *atlas)
{
	g_autoptr(GArray) links = find_links(atlas);
	g_autofree struct claim *claims = g_new(struct claim, atlas->piece_count);
	find_parts(atlas, links, claims);
	find_owners(atlas, links, claims);
	join_parts(atlas, claims);
	judge_functions(atlas);
	for (int round = 0; round < MAX_CHAIN && pass_facts(atlas, links); round++)
		;
}
