#include "pt/packets.h"

static const char psb[PSB_SIZE + 1] =
	"\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82";

void packets_init(struct packets *packets, const uint8_t *data, size_t size)
{
	struct pt_config config;
	pt_config_init(&config);
	config.begin = (uint8_t *)data;
	config.end = config.begin + size;
	*packets = (struct packets){ data, data, data + size, pt_pkt_alloc_decoder(&config), 0 };
}

void packets_clear(struct packets *packets)
{
	pt_pkt_free_decoder(packets->decoder);
}

size_t packets_find_sync(const uint8_t *data, size_t size)
{
	const uint8_t *found = memmem(data, size, psb, PSB_SIZE);
	if (!found)
		return size;
	// The packet before may end in the same bytes, and the one after cannot begin with them.
	while (found + PSB_SIZE + 2 <= data + size && !memcmp(found + PSB_SIZE, psb, 2))
		found += 2;
	return found - data;
}

static void expand_ip(struct packets *packets, struct pt_packet_ip *ip)
{
	switch (ip->ipc) {
	case pt_ipc_suppressed:
		ip->ip = 0;
		return;
	case pt_ipc_update_16:
		ip->ip |= packets->ip & UINT64_MAX << 16;
		break;
	case pt_ipc_update_32:
		ip->ip |= packets->ip & UINT64_MAX << 32;
		break;
	case pt_ipc_update_48:
		ip->ip |= packets->ip & UINT64_MAX << 48;
		break;
	case pt_ipc_sext_48:
		ip->ip = (int64_t)(ip->ip << 16) >> 16;
		break;
	case pt_ipc_full:
		break;
	}
	ip->ipc = pt_ipc_full;
	packets->ip = ip->ip;
}

int packets_next(struct packets *packets, struct pt_packet *packet)
{
	int status = pt_pkt_sync_set(packets->decoder, packets->at - packets->data);
	if (status >= 0)
		status = pt_pkt_next(packets->decoder, packet, sizeof(*packet));
	if (status < 0)
		return status;
	packets->at += status;
	if (packet->type == ppt_psb)
		packets->ip = 0;
	if (packet->type == ppt_tip || packet->type == ppt_tip_pge || packet->type == ppt_tip_pgd ||
	    packet->type == ppt_fup)
		expand_ip(packets, &packet->payload.ip);
	return 0;
}
