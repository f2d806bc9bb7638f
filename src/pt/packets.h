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
int packets_next_rare(struct packets *packets, struct pt_packet *packet);

enum {
	PACKETS_LOOK_AHEAD = 9
};

// Steps over a short CYC packet if one is next, and returns its count; otherwise 0. Whether one
// is next cannot be predicted, so this does not branch on it.
static inline uint64_t packets_take_cycles(struct packets *packets)
{
	const uint8_t *at = packets->at;
	if (G_UNLIKELY(packets->end - at < PACKETS_LOOK_AHEAD))
		return 0;
	unsigned first = at[0], second = at[1];
	unsigned is_cyc = first & first >> 1 & 1, has_second = is_cyc & first >> 2;
	if (G_UNLIKELY(has_second & second))
		return 0;
	packets->at += is_cyc + has_second;
	return (first >> 3 & -is_cyc) | (second << 4 & -has_second);
}

// As packets_next_rare(), but faster. Sets no `size`.
static inline int packets_next(struct packets *packets, struct pt_packet *packet)
{
	// By a TIP's form: the bytes of the address that it has, and those kept from the last.
	static const uint8_t sizes[8] = { [1] = 2, [2] = 4, [3] = 6, [4] = 6, [6] = 8 };
	static const uint64_t kept[8] = {
		[1] = UINT64_MAX << 16, [2] = UINT64_MAX << 32, [4] = UINT64_MAX << 48
	};
	const uint8_t *at = packets->at;
	if (G_UNLIKELY(packets->end - at < PACKETS_LOOK_AHEAD))
		return packets_next_rare(packets, packet);
	unsigned opcode = at[0], form = opcode >> 5;
	if (!(opcode & 1) && opcode > 2) {
		packet->type = ppt_tnt_8;
		packet->payload.tnt.bit_size = 30 - __builtin_clz(opcode);
		packet->payload.tnt.payload =
			opcode >> 1 & ((1 << packet->payload.tnt.bit_size) - 1);
		packets->at += 1;
	} else if ((opcode & 0x1f) == 0x0d && sizes[form]) {
		uint64_t bytes;
		memcpy(&bytes, at + 1, sizeof(bytes));
		unsigned spare = 64 - 8 * sizes[form];
		uint64_t extended = (int64_t)(bytes << spare) >> spare;
		packets->ip = (packets->ip & kept[form]) | (extended & ~kept[form]);
		packet->type = ppt_tip;
		packet->payload.ip.ipc = pt_ipc_full;
		packet->payload.ip.ip = packets->ip;
		packets->at += 1 + sizes[form];
	} else if (opcode == 0x59) {
		packet->type = ppt_mtc;
		packet->payload.mtc.ctc = at[1];
		packets->at += 2;
	} else if (opcode == 0) {
		packet->type = ppt_pad;
		packets->at += 1;
	} else {
		return packets_next_rare(packets, packet);
	}
	return 0;
}
