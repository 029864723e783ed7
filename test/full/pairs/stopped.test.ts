import { playPairsFrom } from '../../support/play-pairs.ts';

playPairsFrom('stopped');
