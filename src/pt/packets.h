// Reads Intel PT packets. The few kinds that make up nearly all of a stream are read in line;
// libipt reads the rest.
#pragma once

#include <glib.h>
#include <intel-pt.h>
#include <stdbool.h>
#include <string.h>

enum {
	PSB_SIZE = 16
};

struct packets {
	const uint8_t *data, *at, *end;
	struct pt_packet_decoder *decoder;
	uint64_t ip; // The last one seen, which later ones are compressed against.
};

void packets_init(struct packets *packets, const uint8_t *data, size_t size);
void packets_clear(struct packets *packets);

// The offset of the first sync point, or `size`.
size_t packets_find_sync(const uint8_t *data, size_t size);

// Returns 0, -pte_eos if the data ends first, or another error of libipt's. Gives each IP in full.
int packets_next(struct packets *packets, struct pt_packet *packet);

// The functions below step over the next packet if it is of their kind, and are much faster. They
// need this to be true, and it lasts for a CYC packet and the one after.
static inline bool packets_are_plenty(const struct packets *packets)
{
	return packets->end - packets->at > 2 + (ptrdiff_t)sizeof(uint64_t);
}

// A short CYC packet's count, or 0. Whether one comes is unpredictable, so this has no jump.
static inline uint64_t packets_take_cycles(struct packets *packets)
{
	unsigned first = packets->at[0], second = packets->at[1];
	unsigned is_cyc = first & first >> 1 & 1, has_second = is_cyc & first >> 2;
	if (G_UNLIKELY(has_second & second))
		return 0;
	packets->at += is_cyc + has_second;
	return (first >> 3 & -is_cyc) | (second << 4 & -has_second);
}

// A short TNT packet. `bits` has a stop bit above the `count` conditions.
static inline bool packets_take_tnt(struct packets *packets, uint64_t *bits, unsigned *count)
{
	unsigned opcode = *packets->at;
	if (opcode & 1 || opcode <= 2)
		return false;
	*bits = opcode >> 1;
	*count = 30 - __builtin_clz(opcode);
	packets->at++;
	return true;
}

// A TIP packet that has an address, which becomes `ip`.
static inline bool packets_take_tip(struct packets *packets)
{
	static const uint8_t sizes[256] = {
		[0x2d] = 2, [0x4d] = 4, [0x6d] = 6, [0x8d] = 6, [0xcd] = 8
	};
	static const uint64_t kept_by_form[8] = {
		[1] = UINT64_MAX << 16, [2] = UINT64_MAX << 32, [4] = UINT64_MAX << 48
	};
	unsigned size = sizes[*packets->at], spare = 64 - 8 * size;
	if (!size)
		return false;
	uint64_t bytes, kept = kept_by_form[*packets->at >> 5];
	memcpy(&bytes, packets->at + 1, sizeof(bytes));
	uint64_t extended = (int64_t)(bytes << spare) >> spare;
	packets->ip = (packets->ip & kept) | (extended & ~kept);
	packets->at += 1 + size;
	return true;
}

static inline bool packets_take_mtc(struct packets *packets, uint8_t *mtc)
{
	if (*packets->at != 0x59)
		return false;
	*mtc = packets->at[1];
	packets->at += 2;
	return true;
}

static inline bool packets_take_padding(struct packets *packets)
{
	if (*packets->at)
		return false;
	packets->at++;
	return true;
}
