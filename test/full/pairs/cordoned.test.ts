import { playPairsFrom } from '../../support/play-pairs.ts';

playPairsFrom('cordoned');
